//! The outputs, which pass new readings on to somewhere else. Each is one file in this folder.
//!
//! # Adding an output
//!
//! 1. Write `outputs/NAME.rs`, with a struct of command-line options and a type that implements
//!    [`Output`]. `print.rs` is the smallest example, and `mqtt.rs` one that talks to a server.
//! 2. Add its line to `register_outputs!` below.
//!
//! Its options then appear in `lora-icn collect --help`. An output with [`Delivery::Queued`] also
//! gets a thread, a cursor in the database, retries, metrics, and a row in `status` and on the
//! page. All of that is in `delivery`, which needs no change.

mod delivery;

use std::io;
use std::path::Path;

pub(crate) use delivery::Outputs;

use crate::error::Error;
use crate::reading::Row;
use crate::time::Utc;

/// Declares each output's module, and combines their options into [`OutputOptions`].
macro_rules! register_outputs {
    ($($module:ident::$output:ident,)*) => {
        $(mod $module;)*

        /// The command-line options of all outputs, for `#[command(flatten)]`. The command must
        /// have an argument with the id `db`, which queued outputs require.
        #[derive(clap::Args)]
        #[command(about = None, long_about = None)]
        pub struct OutputOptions {
            $(#[command(flatten)] $module: <$module::$output as Output>::Options,)*
        }

        impl OutputOptions {
            /// Starts the outputs that these options enable, on the database at `database`.
            pub(crate) fn start(self, database: Option<&Path>) -> Result<Outputs, Error> {
                let mut outputs = Outputs::default();
                $(outputs.start($module::$output::from_options(self.$module), database)?;)*
                Ok(outputs)
            }
        }
    };
}

// One line for each output, in the order of their options in `--help`.
register_outputs! {
    mqtt::Mqtt,
    print::Print,
}

/// A destination for new readings and health reports.
pub(crate) trait Output: Send + Sized + 'static {
    /// How readings reach this output.
    const DELIVERY: Delivery;

    /// The output's options of `lora-icn collect`. The name of this type and the names of its
    /// fields must differ from those of every other output and of `collect` itself, because clap
    /// uses them as ids.
    type Options: clap::Args;

    /// Creates the output, or returns `None` if the options do not enable it. This must not connect
    /// to anything, since the collector has to start while a server is down.
    fn from_options(options: Self::Options) -> Option<Self>;

    /// Delivers rows, in order of arrival. It may block, and succeeds only once all of them have
    /// been accepted. The error's message is shown to the operator, so it should name a remedy.
    ///
    /// A queued output is also called with no rows, at the start and after a failure. It should
    /// then check that it can reach its server, so that a wrong address or login shows at once.
    fn send(&mut self, rows: &[Row]) -> io::Result<()>;

    /// Returns a queued output's address, for logs and `status`. It must contain no secret.
    fn target(&self) -> String {
        String::new()
    }

    /// Returns a time to which a queued output's cursor is moved at the start, so that it sends
    /// everything received since then. By default it continues where it left off.
    fn replay_from(&self) -> Option<Utc> {
        None
    }

    /// Is called when a queued output has had nothing to send for [`IDLE_TIMEOUT`], so that it can
    /// close its connection.
    ///
    /// [`IDLE_TIMEOUT`]: delivery::IDLE_TIMEOUT
    fn handle_idle(&mut self) {}
}

/// How readings reach an output.
#[derive(Clone, Copy)]
pub(crate) enum Delivery {
    /// Rows are sent directly after their commit and before their acknowledgement, also without a
    /// database. A slow output holds up the collector, and an error ends it.
    Immediate,
    /// Rows are read from the database by a thread of the output's own, and sent at least once. A
    /// slow or failing output holds up nothing else, and catches up later. The option that enables
    /// it needs `requires = "db"`.
    Queued(Queue),
}

/// The parameters of a queued output.
#[derive(Clone, Copy)]
pub(crate) struct Queue {
    /// The output's name in `status`, in its metrics and in the database. Use only the letters
    /// `a` to `z` and `_`, as metric names require. Changing it loses the cursor.
    name: &'static str,
    /// What messages call the output's server, such as "broker".
    server: &'static str,
    /// The most rows in one call of [`Output::send`]. A failure repeats at most this many.
    max_batch: u16,
}
