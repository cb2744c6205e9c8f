//! Flags that `wisk up` accepts on behalf of its workers.

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, Error, FromArgMatches};

/// The flags of `T`, and the arguments that pass the typed ones on to a child process. The other
/// flags are defaults or come from the environment, which the child inherits.
pub struct Forwarded<T> {
    pub parsed: T,
    pub arguments: Vec<String>,
}

impl<T: Args> FromArgMatches for Forwarded<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let mut arguments = Vec::new();
        for flag in T::augment_args(Command::default()).get_arguments() {
            let id = flag.get_id().as_str();
            let (Some(name), Some(ValueSource::CommandLine)) =
                (flag.get_long(), matches.value_source(id))
            else {
                continue;
            };
            if flag.get_action().takes_values() {
                let values = matches.get_raw(id).into_iter().flatten();
                arguments.extend(values.map(|value| format!("--{name}={}", value.display())));
            } else {
                arguments.push(format!("--{name}"));
            }
        }
        Ok(Self { parsed: T::from_arg_matches(matches)?, arguments })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl<T: Args> Args for Forwarded<T> {
    fn augment_args(command: Command) -> Command {
        T::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        T::augment_args_for_update(command)
    }
}
