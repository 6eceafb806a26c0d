//! Writes a plan as text for people.

use std::fmt::{self, Display, Formatter};

use lora_icn_sim::summary::format_seconds;

use crate::plan::{BandDuty, GroupPlan, Limit, Plan};

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "Plan for site {}, {} profile", self.site, self.profile)?;
        let years = self.gateway_flash_years;
        let settings = self.gateway_settings();
        write_section(f, "Schedule", [self.schedule.to_string()])?;
        write_section(f, "Nodes", self.groups.iter().map(group_line))?;
        write_section(f, "Airtime", self.duty.iter().map(duty_line))?;
        write_section(f, "Limits", self.limits.iter().enumerate().map(limit_line))?;
        write_section(
            f,
            "Flash",
            [format!("the gateway's lasts {years:.1} years (modelled)")],
        )?;
        write_section(
            f,
            "Gateway",
            settings.unwrap_or_else(|reason| vec![reason.into()]),
        )
    }
}

/// Writes indented lines, with the title beside the first.
fn write_section(
    f: &mut Formatter<'_>,
    title: &str,
    lines: impl IntoIterator<Item = String>,
) -> fmt::Result {
    let titles = [title].into_iter().chain(std::iter::repeat(""));
    (titles.zip(lines)).try_for_each(|(title, line)| writeln!(f, "  {title:<12} {line}"))
}

fn group_line(group: &GroupPlan) -> String {
    format!(
        "{} {} every {}: link margin {:.0} dB, worst delay {}, {:.3} mW, {:.1} years on a battery \
         (modelled)",
        group.count,
        group.mode,
        format_seconds(group.interval_s),
        group.margin_db,
        group.worst_delay_s.map_or("none".into(), format_seconds),
        group.power_mw.mean,
        group.battery_days / 365.25
    )
}

fn duty_line(duty: &BandDuty) -> String {
    let [gateway, node, limit] = [duty.gateway, duty.busiest_node, duty.limit].map(|it| it * 100.0);
    format!(
        "{}: gateway {gateway:.2} %, busiest node {node:.2} % (limit {limit:.0} %)",
        duty.band
    )
}

fn limit_line((rank, limit): (usize, &Limit)) -> String {
    let first = if rank == 0 { ", which binds first" } else { "" };
    format!("{:>3.0} % of the {}{first}", limit.used * 100.0, limit.name)
}
