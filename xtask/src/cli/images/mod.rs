//! Everything that is absent is built and checked first, and only then is anything pushed.

mod delta;
mod derive;
mod release;

use serde_json::json;

use super::outcome::Outcome;
use crate::build::BuildOptions;
use crate::engine::Network;
use crate::host::home::Home;
use crate::host::terminal;
use crate::image::artifact::Parcel;
use crate::image::registry::Repository;
use crate::image::registry::destination::Destination;
use crate::oci::Platform;
use crate::project::context::Context;
use crate::project::settings::profile::{EXAMPLE, Target};
use crate::project::site::{Site, SiteOptions, unpublished};
use crate::release::plan::{Source, Step};
use crate::release::{cloudflare, targets};
use crate::support::diagnostic::{Code, Diagnostic, Exit, Result, Verdict};
use crate::support::table::Table;
use crate::support::units::{count, size};

const RELEASE: &str = "With no profile, it releases the `version` in deploy/images.toml to `published`. That needs a clean tree at \
    the git tag v<version>, and each class within its budget.";

/// Publish the project's release, or an operator's images: whatever the registry lacks
#[derive(clap::Args)]
#[command(aliases = ["publish", "release"], after_help = format!("Example: sandcast images --profile acme.toml --dry-run\n\n{RELEASE}\n\n{EXAMPLE}"))]
pub struct Images {
    #[command(flatten)]
    site: SiteOptions,
    /// Print the plan, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before the project's release. Without a terminal, it never asks
    #[arg(long, short)]
    yes: bool,
    /// Publish each built image as the previous release plus one layer of the differences
    #[arg(long)]
    delta: bool,
    /// Build locked classes from what `vendor` saved, with no network
    #[arg(long, conflicts_with = "network")]
    offline: bool,
    /// The network that the builds' commands use
    #[arg(long, value_enum, default_value_t)]
    network: Network,
}

impl Images {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let site = Site::load(context, &self.site)?;
        let (mut steps, mut verdict) = site.survey()?;
        if steps.iter().any(|step| step.present && step.source == Source::Built) {
            verdict.notes.extend(release::unreleased_changes(&site));
        }
        let mut absent: Vec<&mut Step> = steps.iter_mut().filter(|step| !step.present).collect();
        for step in absent.iter().filter(|step| step.source == Source::Derive) {
            derive::vet(&site, &step.class)?;
        }
        let built: Vec<String> = absent
            .iter()
            .filter(|step| step.source == Source::Built)
            .map(|step| step.class.clone())
            .collect();
        if self.dry_run && !built.is_empty() {
            verdict
                .notes
                .extend(release::vet(&site, &built).err().into_iter().flat_map(|refusal| refusal.findings));
        }
        if self.dry_run && self.delta {
            for step in absent.iter_mut().filter(|step| step.source == Source::Built) {
                step.parent = delta::parent(&site, step, &mut verdict)?.map(|parent| parent.reference);
            }
        }
        if !self.dry_run && !absent.is_empty() && verdict.findings.is_empty() {
            if !built.is_empty() {
                release::vet(&site, &built)?;
                self.confirm(&site, built.len())?;
            }
            let parcels = self.prepare(context, &site, &mut absent, &mut verdict)?;
            publish(&site, &mut absent, &parcels, &mut verdict)?;
        }
        Ok(Outcome::new(&json!({ "images": steps }), table(&steps)).with(verdict))
    }

    fn confirm(&self, site: &Site, images: usize) -> Result<()> {
        let installation = &site.installation;
        let question = format!(
            "Publish {} of version {} to {}?",
            count(images, "image"),
            installation.version,
            installation.registry
        );
        match installation.is_release && !self.yes && !terminal::agrees(&question)? {
            true => Err(Diagnostic::new(Code::NotReleasable, "cancelled; nothing was published")
                .hint("with no `--profile`, `images` means the project's own release")
                .refused()),
            false => Ok(()),
        }
    }

    fn prepare(
        &self,
        context: &Context,
        site: &Site,
        absent: &mut [&mut Step],
        verdict: &mut Verdict,
    ) -> Result<Vec<Parcel>> {
        let options = BuildOptions { base: None, network: self.network, fresh: true, offline: self.offline };
        let mut parcels: Vec<Parcel> = Vec::new();
        for index in 0..absent.len() {
            let base_of_this_call = index
                .checked_sub(1)
                .filter(|before| absent[*before].class == absent[index].class)
                .map(|before| &parcels[before]);
            let step = &mut *absent[index];
            let parcel = match step.source {
                Source::Pull => {
                    let published = Repository::new(&site.installation.published_image(&step.class));
                    Parcel::with_attachments(&published)
                        .map_err(|failure| unpublished(&published, failure))?
                }
                Source::Built => release::build(context, site, step, &options, self.delta, verdict)?,
                Source::Derive => derive::build(site, step, base_of_this_call, self.network, verdict)?,
            };
            if step.source == Source::Derive
                || (step.source == Source::Built && !site.installation.is_release)
            {
                let note = Diagnostic::new(
                    Code::NoAttestation,
                    format!("{} gets no release attestation: the project did not build it", step.target),
                );
                verdict.notes.push(note.hint("`sandcast sbom` lists what it holds"));
            }
            if let Destination::Cloudflare(_) = site.destination {
                let name = step.target.to_string();
                let image = parcel
                    .image(&name, Platform::parse("linux/amd64").as_ref())
                    .or_else(|_| parcel.any_image())?;
                let instance_type = targets::instance_type(&site.template(&step.class, Target::Wrangler)?)?;
                Exit::Refused.unless_empty(Vec::from_iter(cloudflare::refusal(
                    &image.inspect(&Home::find()?)?,
                    &instance_type,
                )))?;
            }
            parcels.push(parcel);
        }
        Ok(parcels)
    }
}

fn publish(site: &Site, absent: &mut [&mut Step], parcels: &[Parcel], verdict: &mut Verdict) -> Result<()> {
    let mut lost_base = None;
    for (step, parcel) in absent.iter_mut().zip(parcels) {
        if lost_base.as_ref() == Some(&step.class) {
            let message = format!("{} was built on another base than the registry now holds", step.target);
            return Err(Diagnostic::new(Code::TagMismatch, message).hint("run this again").refused());
        }
        terminal::progress("Pushing", &step.target);
        let sent = site.destination.publish(parcel, &step.target)?;
        if sent.digest.as_ref().is_some_and(|digest| *digest != parcel.manifest.digest) {
            let note = Diagnostic::new(
                Code::TagMismatch,
                format!("another call made {} first, and its image was kept", step.target),
            );
            verdict.notes.push(note.hint("`sandcast plan` checks what that image records"));
            lost_base = Some(step.class.clone());
        }
        (step.digest, step.pushed_bytes) = (sent.digest, sent.bytes);
        step.is_done = true;
    }
    if let Destination::Cloudflare(account) = &site.destination {
        // The images are published, whether or not their sum can be had.
        match account.stored_bytes() {
            Ok(bytes) => verdict.notes.extend(cloudflare::storage_warning(bytes)),
            Err(failure) => verdict.notes.extend(failure.findings),
        }
    }
    Ok(())
}

fn table(steps: &[Step]) -> String {
    let rows = steps.iter().map(|step| {
        let parent = step.parent.as_ref().and_then(|parent| parent.tag.as_deref());
        let state = match (step.is_done, parent) {
            _ if step.present => "present".to_owned(),
            (true, Some(parent)) => format!("pushed {} on {parent}", size(step.pushed_bytes)),
            (true, None) if step.pushed_bytes == 0 => "tagged; its layers were there".to_owned(),
            (true, None) => format!("pushed {}", size(step.pushed_bytes)),
            (false, Some(parent)) => format!("absent; would try a delta on {parent}"),
            (false, None) => "absent".to_owned(),
        };
        let digest = step.digest.as_ref().map(|digest| digest.short().to_owned()).unwrap_or_default();
        [
            step.class.clone(),
            step.source.name().into(),
            step.target.to_string(),
            state,
            digest,
            step.size_bytes.map(size).unwrap_or_default(),
        ]
    });
    match steps {
        [] => "nothing to do: in build mode, the deploy tool builds the committed Dockerfile\n".to_owned(),
        _ => Table::new(&["class", "source", "target", "state", "digest", ">size"], rows).to_string(),
    }
}
