//! Who may touch which bytes: many readers or one writer, exact to the byte.
//!
//! A *window* holds its lease until it is unmapped, and whatever conflicts with it is refused. A
//! *short* lease lasts for one of the library's own operations, and whatever conflicts with it
//! waits. A request is registered before it waits for the short leases ahead of it, so it is
//! served in turn, and waits only ever point at earlier requests.
//!
//! | File | Job |
//! |---|---|
//! | `claim`, `home`, `scope`, `request` | The values |
//! | `outline`, `tree` | Finding the few leases that come near a request |
//! | `table`, `ledger/` | This process's leases, and those that it shares with others |
//! | `registration` | Checking and registering a request in one step |
//! | `short`, `hold` | Waiting for short leases |
//! | `queue`, `window`, `postponed` | Waiting for a window, and ending one |

mod claim;
mod hold;
mod home;
mod ledger;
mod outline;
mod postponed;
mod queue;
mod registration;
mod request;
mod scope;
mod short;
mod table;
mod tree;
mod window;

pub use claim::{Conflict, Mode};
pub(crate) use claim::{Location, Parts};
pub use hold::Hold;
pub(crate) use home::{Home, Keeper};
pub(crate) use ledger::{Ledger, TICKET_SLOTS, Ticket, VERSION};
pub(crate) use postponed::{Finish, transferring};
pub(crate) use request::Request;
pub(crate) use scope::Scope;
pub(crate) use short::{Pace, briefly, hold, unopposed};
pub use table::{LeaseStats, lease_stats};
pub(crate) use window::Terms;
