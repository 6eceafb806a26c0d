//! A plan for people.

use std::fmt::{self, Display, Formatter};

use super::Plan;
use crate::summary::format_seconds;

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "Plan for site {}, {} profile", self.site, self.profile)?;
        let mut section = |title: &str, lines: Vec<String>| {
            let titles = [title].into_iter().chain(std::iter::repeat(""));
            titles
                .zip(lines)
                .try_for_each(|(title, line)| writeln!(f, "  {title:<12} {line}"))
        };
        section("Schedule", vec![self.schedule.to_string()])?;
        let groups = self.groups.iter().map(|group| {
            let delay = group.worst_delay_s.map_or("none".into(), format_seconds);
            format!(
                "{} {} every {}: link margin {:.0} dB, worst delay {delay}, {:.3} mW, {:.1} years on a battery (modelled)",
                group.count,
                group.mode,
                format_seconds(group.interval_s),
                group.margin_db,
                group.power_mw.mean,
                group.battery_days / 365.25
            )
        });
        section("Nodes", groups.collect())?;
        let duty = self.duty.iter().map(|duty| {
            let [gateway, node, limit] =
                [duty.gateway, duty.busiest_node, duty.limit].map(|it| it * 100.0);
            format!(
                "{}: gateway {gateway:.2} %, busiest node {node:.2} % (limit {limit:.0} %)",
                duty.band
            )
        });
        section("Airtime", duty.collect())?;
        let limits = self.limits.iter().enumerate().map(|(rank, limit)| {
            let first = if rank == 0 { ", which binds first" } else { "" };
            format!("{:>3.0} % of the {}{first}", limit.used * 100.0, limit.name)
        });
        section("Limits", limits.collect())?;
        let years = self.gateway_flash_years;
        let flash = format!("the gateway's lasts {years:.1} years (modelled)");
        section("Flash", vec![flash])?;
        section(
            "Gateway",
            self.gateway_settings()
                .unwrap_or_else(|why| vec![why.into()]),
        )
    }
}
