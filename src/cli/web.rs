//! The arguments of the commands that can serve a page.

use anyhow::Result;
use p4cep_compiler::Query;
use p4cep_runtime::output::{Printer, RowSink};

use crate::web::Dashboard;

#[derive(clap::Args)]
pub(super) struct Web {
    /// Serve a live page and Prometheus metrics, on this machine alone
    #[arg(long)]
    web: bool,
    /// The port of that page [default: 7412, or any free one if that is taken]
    #[arg(long, value_name = "PORT", requires = "web")]
    web_port: Option<u16>,
}

/// Where rows go.
pub(super) enum Outlet<'a> {
    Printer(Box<Printer>),
    Dashboard(Box<Dashboard<'a>>),
}

impl Web {
    pub(super) fn outlet<'a>(&self, query: &'a Query, printer: Printer) -> Result<Outlet<'a>> {
        if !self.web {
            return Ok(Outlet::Printer(printer.into()));
        }
        let monitor = Dashboard::start(query, printer, self.web_port)?;
        super::say(format!("serving http://{}/", monitor.address));
        Ok(Outlet::Dashboard(monitor.into()))
    }
}

impl Outlet<'_> {
    pub(super) fn with<T>(&mut self, work: impl FnOnce(&mut dyn RowSink, Option<&Dashboard>) -> T) -> T {
        match self {
            Self::Printer(printer) => work(&mut **printer, None),
            Self::Dashboard(monitor) => work(&mut monitor.tap(), Some(monitor)),
        }
    }
}
