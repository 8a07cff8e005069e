//! The `-o` flag, and text for a terminal.

pub use rampmeter_api::text::printable;
use rampmeter_api::text::{printable_json, printable_lines};
use rampmeter_core::PodId;
pub use rampmeter_planner::words::{count, some_of};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[group(id = "output-format")]
pub struct Arguments {
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

impl Arguments {
    pub fn is_json(&self) -> bool {
        self.output == Format::Json
    }

    /// A command's whole output, in this format, with nothing left in it that a terminal would obey.
    pub fn printable(&self, output: &str) -> String {
        if self.is_json() { printable_json(output) } else { printable_lines(output) }
    }
}

/// In kubectl's manner.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt()
}

pub fn full_name(pod: &PodId) -> String {
    format!("{}/{}", pod.namespace, pod.name)
}
