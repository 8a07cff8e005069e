//! The reference pages of the command line and the chart. `UPDATE_EXPECT=1` rewrites them.

use std::process::Command;

use expect_test::expect_file;

fn rampmeter(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_rampmeter")).args(arguments).env_clear().output().unwrap();
    assert!(output.status.success(), "{arguments:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn describe(verbs: &[&str], page: &mut String) {
    let help = rampmeter(&[verbs, &["-h"]].concat());
    let title = [&["rampmeter"], verbs].concat().join(" ");
    let lines: Vec<_> = help.lines().map(str::trim_end).collect();
    *page += &format!("\n## {title}\n\n```text\n{}\n```\n", lines.join("\n"));
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    for verb in listed.map_while(|line| line.split_whitespace().next()).filter(|&verb| verb != "help") {
        describe(&[verbs, &[verb]].concat(), page);
    }
}

#[test]
fn the_command_line_page_matches_the_help() {
    let mut page = String::from("# Command line\n\n<!-- Generated from the binary's help. -->\n");
    describe(&[], &mut page);
    expect_file!["../../../docs/reference/cli.md"].assert_eq(&page);
}

#[test]
fn completions_know_the_verbs_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = rampmeter(&["completions", shell]);
        assert!(script.contains("doctor") && script.contains("all-namespaces"), "{shell}");
    }
}

#[test]
fn the_values_page_matches_the_chart() {
    let mut page = String::from(
        "# Chart values\n\n<!-- Generated from charts/rampmeter/values.yaml. -->\n\n\
         | Value | Default | Meaning |\n| --- | --- | --- |\n",
    );
    let (mut path, mut comment, mut inherited) = (Vec::new(), Vec::new(), String::new());
    for line in include_str!("../../../charts/rampmeter/values.yaml").lines() {
        let text = line.trim_start();
        if let Some(words) = text.strip_prefix("# ") {
            comment.push(words);
            continue;
        }
        let meaning = std::mem::take(&mut comment).join(" ");
        let Some((key, default)) = text.split_once(':') else { continue };
        path.truncate((line.len() - text.len()) / 2);
        path.push(key);
        if default.is_empty() {
            inherited = meaning;
            continue;
        }
        let meaning = if meaning.is_empty() && path.len() > 1 { &inherited } else { &meaning };
        assert!(!meaning.is_empty(), "{path:?} has no comment");
        page += &format!("| `{}` | `{}` | {meaning} |\n", path.join("."), default.trim());
    }
    expect_file!["../../../docs/reference/values.md"].assert_eq(&page);
}
