//! The second half of `images`: signing and pushing what has been made.

use sandcast_core::host::terminal;
use sandcast_core::oci::Reference;
use sandcast_core::support::{Code, Diagnostic, Result, problem};

use super::cloudflare::limits;
use super::parts::{self, Parts};
use super::plan::{Source, Step};
use crate::deployment::Deployment;
use crate::engine::HOW_TO_EMULATE;
use crate::image::signature::Signer;
use crate::image::{Artifact, Context, formats};

pub enum Made<'a> {
    Whole(Box<Artifact>),
    Parts(Parts<'a>),
    /// An overlay on an image that still waits for a platform.
    Nothing,
}

pub fn push_all(
    context: &Context,
    deployment: &Deployment,
    absent: &mut [&mut Step],
    made: Vec<Made>,
    signer: Option<&Signer>,
) -> Result<()> {
    let mut lost_base = None;
    for (step, made) in absent.iter_mut().zip(made) {
        if lost_base.as_ref() == Some(&step.class) {
            let message = format!("{} was built on another base than the registry now holds", step.target);
            return Err(Diagnostic::new(Code::TagMismatch, message).hint("run this again").refused());
        }
        let signer = signer.filter(|_| step.source != Source::Pull);
        let push = |artifact: &Artifact, target: &Reference| {
            terminal::progress("Pushing", target);
            // Before the tag, so that nobody meets the image unsigned.
            signer.iter().try_for_each(|signer| {
                signer.sign(&deployment.destination.direct(target)?, &artifact.manifest)
            })?;
            deployment.destination.publish(&context.engine, artifact, target)
        };
        let whole = match made {
            Made::Whole(artifact) => Some(*artifact),
            Made::Parts(parts) => {
                for (platform, part) in &parts.own {
                    step.pushed_bytes += push(part, &parts::tag_of(step, platform))?.bytes;
                }
                // Another machine may have pushed the rest meanwhile.
                parts.join(step)?
            }
            Made::Nothing => None,
        };
        let Some(artifact) = whole else {
            let note = problem!(
                OtherPlatform,
                "{} is not published yet: it waits for {}",
                step.target,
                step.waits_for.join(" and ")
            );
            context.note(note.hint(format!("run the same command on such a machine, or after `{HOW_TO_EMULATE}`; a profile's `platforms` can do without it")));
            continue;
        };
        let sent = push(&artifact, &step.target)?;
        if sent.digest.as_ref().is_some_and(|digest| *digest != artifact.manifest.digest) {
            let note =
                problem!(TagMismatch, "another call made {} first, and its image was kept", step.target);
            context.note(note.hint("`sandcast plan` checks what that image records"));
            lost_base = Some(step.class.clone());
        } else {
            step.formats = formats::digests(&artifact.manifest);
        }
        (step.digest, step.pushed_bytes, step.is_done) = (sent.digest, step.pushed_bytes + sent.bytes, true);
    }
    if let Some(account) = &deployment.destination.cloudflare {
        // The images are published, whether or not their sum can be had.
        context.note_all(
            context.or_note(account.stored_bytes(&context.registries)).and_then(limits::storage_warning),
        );
    }
    Ok(())
}
