//! The `synopsis.*` settings.

use std::any::Any;
use std::fmt::Display;
use std::str::FromStr;

use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::{Result, config_err};
use synopsis_numerics::fit::Limits;

use crate::util::suggest::hint;

/// Declares each setting once: its field, default, description and valid values.
macro_rules! settings {
    ($($(#[doc = $doc:literal])+ $name:ident: $type:ty = $default:expr, $valid:expr;)+) => {
        /// The extension's settings. In SQL, each is `SET synopsis.<field> = …`.
        #[derive(Debug, Clone, Copy, PartialEq)]
        #[non_exhaustive]
        pub struct Settings {
            $($(#[doc = $doc])+ pub $name: $type,)+
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: $default,)+ }
            }
        }

        impl ExtensionOptions for Settings {
            fn as_any(&self) -> &dyn Any {
                self
            }

            fn as_any_mut(&mut self) -> &mut dyn Any {
                self
            }

            fn cloned(&self) -> Box<dyn ExtensionOptions> {
                Box::new(*self)
            }

            fn set(&mut self, key: &str, value: &str) -> Result<()> {
                match key {
                    $(stringify!($name) => self.$name = parse(key, value, $valid)?,)+
                    _ => {
                        let hint = hint(key, [$(stringify!($name)),+]);
                        return config_err!("there is no setting synopsis.{key}. {hint}");
                    }
                }
                Ok(())
            }

            // Keys carry their prefix, without which `SHOW` does not find them.
            fn entries(&self) -> Vec<ConfigEntry> {
                vec![$(ConfigEntry {
                    key: concat!("synopsis.", stringify!($name)).to_string(),
                    value: Some(self.$name.to_string()),
                    description: concat!($($doc),+).trim_ascii(),
                },)+]
            }
        }
    };
}

settings! {
    /// The error up to which a cube may answer an aggregate over its source table. 0 is off.
    max_error: f64 = 0.0, SHARE;
    /// The seconds for which files that were found unchanged are not checked again. 0 checks at every query.
    max_staleness: f64 = 0.0, SECONDS;
    /// The most cells in one table: the non-empty cells of a fit, a model's largest table, or
    /// the member combinations that a query on a cube tells apart.
    max_cells: usize = 100_000_000, COUNT;
    /// The most parameters of an NMF model: components times the members of all dimensions.
    max_parameters: usize = 100_000_000, COUNT;
    /// The most moments that squash matches in a region.
    max_moments: usize = 1000, COUNT;
    /// The most strata of a table that is squashed.
    max_strata: usize = 100_000, COUNT;
    /// The most points that squash may be asked for, or that its strata may need.
    max_points: usize = 1_000_000, COUNT;
    /// The most terms of a regression, each value of a text predictor counting as one.
    max_terms: usize = 1000, COUNT;
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "synopsis";
}

impl Settings {
    pub(crate) fn of(options: &ConfigOptions) -> Self {
        options.extensions.get().copied().unwrap_or_default()
    }

    pub(crate) fn limits(self) -> Limits {
        Limits { max_cells: self.max_cells, max_parameters: self.max_parameters }
    }
}

/// A test of a setting's value, and how to say it.
type Valid<T> = (fn(&T) -> bool, &'static str);

/// An error above 1 is no use to anyone, and was most likely meant as a percentage.
const SHARE: Valid<f64> =
    (|share| (0.0..=1.0).contains(share), "a share from 0 to 1 and no percentage, such as 0.05 for 5%");
const SECONDS: Valid<f64> = (|seconds| (0.0..=f64::MAX).contains(seconds), "a number of seconds, 0 or more");
/// Rows are numbered in 32 bits.
const COUNT: Valid<usize> = (|&n| (1..=4_000_000_000).contains(&n), "a whole number from 1 to 4000000000");

fn parse<T: FromStr + Display>(key: &str, value: &str, (test, wanted): Valid<T>) -> Result<T> {
    match value.parse() {
        Ok(value) if test(&value) => Ok(value),
        _ => config_err!("synopsis.{key} must be {wanted}, not {value}"),
    }
}
