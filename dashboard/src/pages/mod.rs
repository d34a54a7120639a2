//! Every page and form, a section in each module.

mod audit;
mod configs;
mod documents;
mod ids;
mod overview;
mod plans;
mod rules;
mod search;
mod servers;
mod services;
mod stock;
mod switches;
mod tokens;
mod traffic;

use floodwall_model::{Problem, ProblemKind};

pub(crate) use self::documents::Indexes;
pub(crate) use self::traffic::Readings;
use crate::Routes;
use crate::routing::page;
use crate::ui::Page;
use crate::visit::Visit;

pub(crate) fn routes() -> Routes {
    let sections = [
        audit::routes(),
        configs::routes(),
        documents::routes(),
        ids::routes(),
        overview::routes(),
        plans::routes(),
        rules::routes(),
        search::routes(),
        servers::routes(),
        services::routes(),
        stock::routes(),
        switches::routes(),
        tokens::routes(),
        traffic::routes(),
    ];
    sections.into_iter().fold(Routes::new(), Routes::merge).fallback(page(not_found))
}

async fn not_found(visit: Visit) -> Result<Page, Problem> {
    Err(Problem::new(ProblemKind::NotFound, format!("There is no page at {}.", visit.path)))
}
