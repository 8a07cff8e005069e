use std::io::Write;

#[derive(clap::Args)]
pub struct Arguments {
    shell: clap_complete::Shell,
}

pub fn run(arguments: Arguments, mut command: clap::Command) -> anyhow::Result<()> {
    // The generator panics if its reader goes away.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut command, "rampmeter", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
