//! Where a report comes from: one broker's admin API, or every broker that a name server knows.

use std::time::Duration;

use anyhow::ensure;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::access::Access;
use super::api::Api;
use super::cluster::NameServers;
use super::output;
use crate::fleet::{Limits, Silence, Survey};
use crate::human::counted;

/// Some answers wait for a broker's disk, which is slowest when these commands are needed most.
const LIMITS: Limits = Limits {
    sign_of_life: Duration::from_secs(5),
    answer: Duration::from_secs(100),
};

#[derive(clap::Args)]
pub(super) struct Reports {
    /// Ask every broker that this name server knows, in place of --admin. NAMESRV_ADDR does not count,
    /// and no token is sent
    #[arg(
        short,
        long,
        global = true,
        value_name = "HOST:PORT",
        display_order = 99
    )]
    namesrv: Option<String>,
    #[command(flatten)]
    api: Api,
    #[command(flatten)]
    access: Access,
}

#[derive(Serialize)]
struct Line<'a, T> {
    broker: &'a str,
    report: Option<&'a T>,
    error: Option<String>,
}

impl Reports {
    pub(super) fn covers_all(&self) -> bool {
        self.namesrv.is_some()
    }

    pub(super) fn one_broker(&self) -> Option<&Api> {
        (!self.covers_all()).then_some(&self.api)
    }

    /// Without a name server, the survey is of one broker with no name.
    pub(super) fn survey<T: DeserializeOwned + Send + 'static>(
        &self,
        path: &str,
    ) -> anyhow::Result<Survey<T>> {
        let Some(addresses) = self.namesrv.clone() else {
            return Ok(Survey {
                reports: vec![(String::new(), self.api.get(path)?)],
                silent: Vec::new(),
            });
        };
        let name_servers = NameServers::new(addresses, self.access.clone());
        super::block_on(async {
            let brokers = name_servers.connect().await?.members().await?;
            let brokers = Vec::from_iter(brokers.broker_addr_table.into_values());
            ensure!(
                !brokers.is_empty(),
                "no broker is registered with the name server; see `ullage cluster status`"
            );
            Ok(Survey::take(&name_servers.dialer()?, &brokers, path, LIMITS).await)
        })
    }

    /// Prints what `select` leaves of each broker's report, and fails if one is missing.
    pub(super) fn print_each<T: DeserializeOwned + Serialize + Send + 'static>(
        &self,
        path: &str,
        json: bool,
        select: impl Fn(&mut T),
        print: impl Fn(&str, &T) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let Survey {
            mut reports,
            silent,
        } = self.survey(path)?;
        let print_line = |broker: &str, report: Option<&T>, error| {
            output::print(&output::json_line(&Line {
                broker,
                report,
                error,
            })?)
        };
        for (number, (broker, report)) in reports.iter_mut().enumerate() {
            select(report);
            match (json, self.covers_all()) {
                (true, true) => print_line(broker, Some(report), None)?,
                (true, false) => output::print(&output::json_line(report)?)?,
                (false, true) => {
                    let gap = if number > 0 { "\n" } else { "" };
                    output::print(&format!("{gap}== {} ==\n", output::escape(&broker)))?;
                    print(broker, report)?;
                }
                (false, false) => print(broker, report)?,
            }
        }
        for (broker, why) in silent.iter().filter(|_| json) {
            print_line(broker, None, Some(why.to_string()))?;
        }
        Self::name_silent(&silent)
    }

    /// Fails with a line for each broker, unless there is none.
    pub(super) fn name_silent(silent: &[(String, Silence)]) -> anyhow::Result<()> {
        let line = |(broker, why): &(String, Silence)| {
            let cure = match why {
                Silence::Refused(_) => "; give --access-key an account that may Get the cluster",
                Silence::Stock => "; ask it with `ullage group show` or mqadmin",
                Silence::Old => "; upgrade it, or ask it with --admin",
                _ => "",
            };
            output::escape(format!("  {broker} {why}{cure}"))
        };
        ensure!(
            silent.is_empty(),
            "this leaves out {}:\n{}",
            counted(silent.len() as u64, "broker"),
            Vec::from_iter(silent.iter().map(line)).join("\n")
        );
        Ok(())
    }
}
