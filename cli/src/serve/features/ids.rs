//! Wires IDs.

use std::sync::Arc;

use anyhow::Context;
use clap::Args;
use floodwall_api::ids::Ids;
use floodwall_idgen::{Generators, LayoutSpec};
use futures_util::FutureExt;

use crate::serve::Assembly;

#[derive(Args)]
pub(crate) struct IdOptions {
    /// The default generator's layout, such as `twitter` or `javascript,floor=123`. The first start stores it,
    /// and a server that is given another one does not start [default: the stored one].
    #[arg(long, env = "FLOODWALL_ID_LAYOUT", value_name = "LAYOUT")]
    id_layout: Option<LayoutSpec>,
}

pub(crate) fn add(server: &mut Assembly, options: &IdOptions) -> Arc<Ids> {
    let generators = Generators::new(server.mirror.clone(), server.servers.node().clone(), &mut server.metrics);
    server.views.push(generators.view());
    let (starting, watched, wanted) = (generators.clone(), generators.clone(), options.id_layout.clone());
    let context = if wanted.is_some() { "cannot start with this --id-layout" } else { "cannot set up IDs" };
    server.before_serving.push(async move { starting.start(wanted.as_ref()).await.context(context) }.boxed());
    server.alerts.push(Box::new(move || watched.alerts()));
    server.task(|stop| generators.clone().run(stop));

    let ids = Ids::new(generators, server.audit.clone());
    floodwall_api::ids::mount(&mut server.doors, ids.clone());
    ids
}
