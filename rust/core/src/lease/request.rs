//! What is asked for.

use std::sync::Arc;

use super::{
    claim::{Claim, Location, Mode, Parts},
    home::Home,
    ledger::Ledger,
    scope::Scope,
};
use crate::{error::Result, layout::Layout};

/// Some elements that are wanted.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub home: &'a Home,
    /// The window that they are reached through, whose lease already covers them.
    pub through: Option<&'a Scope>,
    pub layout: &'a Layout,
    /// If set, `layout` is their hull.
    pub parts: Option<&'a Arc<dyn Parts>>,
    pub mode: Mode,
}

impl<'a> Request<'a> {
    /// Requests through a window compete only with each other.
    #[inline]
    pub(super) fn claim(&self) -> Claim<'a> {
        let location = self.home.location;
        let location =
            Location { domain: self.through.map_or(location.domain, Scope::domain), ..location };
        Claim { layout: self.layout, parts: self.parts, location, mode: self.mode }
    }

    /// The ledger in which the request must be announced, if it must.
    #[inline]
    pub(super) fn ledger(&self) -> Option<&'a Ledger> {
        self.home.ledger.as_deref().filter(|_| self.through.is_none() && !self.layout.is_empty())
    }

    #[inline]
    pub(super) fn check_open(&self) -> Result<()> {
        self.home.check_present()?;
        self.through.map_or(Ok(()), Scope::check_open)
    }
}
