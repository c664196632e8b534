//! `doctor --backend kubernetes`: the cluster, the rights there, and one real sandbox's pod behind its fence.

use sandcast_core::support::{Code, Result};
use sandcast_images::image::Context;

use super::Seen;
use crate::service::{Service, sites};

pub fn examine(context: &Context) -> Vec<(&'static str, Result<Seen>)> {
    let service = match Service::new(context) {
        Ok(service) => service,
        Err(failure) if failure.is(Code::Cluster) => return vec![("cluster", Err(failure))],
        Err(failure) => return vec![("store", Err(failure))],
    };
    let reached = sites::cluster(context, &service, &service.site)
        .and_then(|cluster| Ok((cluster.examine()?, cluster)));
    let ((about, missing), cluster) = match reached {
        Ok(reached) => reached,
        Err(failure) => return vec![("cluster", Err(failure))],
    };
    let rights = match &missing[..] {
        [] => ("all that sandcast uses".to_owned(), None),
        _ => (
            format!("you may not {}", missing.join(", ")),
            Some("ask for a role with those in the namespace".to_owned()),
        ),
    };
    let store =
        if service.store.is_shared() { "PostgreSQL answers" } else { "SQLite, which only this machine has" };
    let fence = cluster.rehearse().map(|found| (found.to_owned(), None));
    vec![
        ("cluster", Ok((about, None))),
        ("rights", Ok(rights)),
        ("store", Ok((store.to_owned(), None))),
        ("fence", fence),
    ]
}
