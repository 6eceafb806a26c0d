//! Reads the CSV file of `site import`, in the forms in which spreadsheets save it.

use std::path::Path;

use anyhow::Result;
use icn_dsme::Label;
use lora_icn_client::csv::{self, Row, SEPARATORS};
use tracing::info;
use trust::{Identity, PublicKey};

use crate::error::bad_input;
use crate::files;
use crate::site::Signer;

/// One node in the file.
pub struct NodeRow {
    /// The node's name.
    pub name: Label,
    /// The node's identity, which is a hash of its public key.
    pub identity: Identity,
    /// The node's public key, if the file gives it.
    pub key: Option<PublicKey>,
    /// Who signs the node's readings, if the file says so.
    pub sign: Option<Signer>,
}

/// The index of each column.
struct Columns {
    identity: usize,
    name: usize,
    sign: Option<usize>,
    key: Option<usize>,
}

/// Reads each non-empty row below the headings. Returns its number with the node, or with a
/// description of the row's error.
pub fn read_node_csv(path: &Path) -> Result<Vec<(usize, Result<NodeRow, String>)>> {
    let text = csv::decode(&files::read_bytes(path)?);
    let tables = SEPARATORS.map(|separator| csv::parse(&text, separator));
    let with_headings = tables.iter().find_map(|rows| {
        let at = rows.iter().position(is_headings)?;
        let Row { number, cells } = &rows[at];
        let columns =
            Columns::from_headings(cells).map_err(|cause| format!("row {number}: {cause}"));
        Some((columns, &rows[at + 1..]))
    });
    let without_headings = || {
        tables.iter().find_map(|rows| {
            Some((
                Ok(Columns::without_headings(&rows.first()?.cells)?),
                &rows[..],
            ))
        })
    };
    let missing = "no row has the headings `identity` and `name`: add them above the nodes, and \
                   save the sheet as CSV";
    let (columns, rows) = with_headings
        .or_else(without_headings)
        .unwrap_or((Err(missing.into()), &[]));
    let columns = columns.map_err(|cause| bad_input(format!("{}: {cause}", path.display())))?;
    let rows = rows.iter().filter(|row| !is_headings(row));
    Ok(rows.map(|row| (row.number, columns.read(row))).collect())
}

/// Returns the column that a heading stands for, ignoring case and punctuation.
fn heading(cell: &str) -> Option<&'static str> {
    match csv::normalize_heading(cell).as_str() {
        "identity" | "nodeidentity" => Some("identity"),
        "name" | "nodename" => Some("name"),
        "sign" | "signs" | "signing" | "signer" | "signedby" => Some("sign"),
        "key" | "publickey" => Some("key"),
        _ => None,
    }
}

fn is_headings(row: &Row) -> bool {
    let has = |wanted| row.cells.iter().any(|cell| heading(cell) == Some(wanted));
    has("identity") && has("name")
}

impl Columns {
    fn from_headings(cells: &[String]) -> Result<Self, String> {
        for cell in cells
            .iter()
            .filter(|cell| !cell.is_empty() && heading(cell).is_none())
        {
            info!("the column {cell:?} is not used");
        }
        let find = |wanted| {
            let mut found = (0..cells.len()).filter(|&at| heading(&cells[at]) == Some(wanted));
            match (found.next(), found.next()) {
                (first, None) => Ok(first),
                _ => Err(format!("two columns are headed `{wanted}`: rename one")),
            }
        };
        Ok(Self {
            identity: find("identity")?.unwrap_or_default(),
            name: find("name")?.unwrap_or_default(),
            sign: find("sign")?,
            key: find("key")?,
        })
    }

    /// Returns the fixed columns of a file without headings, if its first row starts with an
    /// identity.
    fn without_headings(first: &[String]) -> Option<Self> {
        matches!(first, [identity, _, ..] if identity.parse::<Identity>().is_ok()).then_some(Self {
            identity: 0,
            name: 1,
            sign: Some(2),
            key: Some(3),
        })
    }

    fn read(&self, row: &Row) -> Result<NodeRow, String> {
        if row.has_unclosed_quote(&SEPARATORS, |cell| cell.parse::<Identity>().is_ok()) {
            return Err("a quote is not closed, and takes in the rows below".into());
        }
        let cell = |at: Option<usize>| row.cells.get(at?).filter(|cell| !cell.is_empty());
        let required = |at, what| cell(Some(at)).ok_or(format!("it has no {what}"));
        let sign = |text: &String| match text.to_lowercase().as_str() {
            "node" | "yes" | "true" => Ok(Signer::Node),
            "gateway" | "no" | "false" => Ok(Signer::Gateway),
            _ => Err(format!(
                "{text:?} is no signer: write node or gateway, or leave it empty"
            )),
        };
        Ok(NodeRow {
            identity: parse(required(self.identity, "identity")?, "identity")?,
            name: parse(required(self.name, "name")?, "name")?,
            sign: cell(self.sign).map(sign).transpose()?,
            key: cell(self.key).map(|text| parse(text, "key")).transpose()?,
        })
    }
}

fn parse<T: std::str::FromStr<Err: std::fmt::Display>>(
    text: &str,
    what: &str,
) -> Result<T, String> {
    text.parse()
        .map_err(|error| format!("{:?} is no {what}: {error}", format!("{text:.80}")))
}
