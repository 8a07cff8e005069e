//! The `-o` flag.

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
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
}
