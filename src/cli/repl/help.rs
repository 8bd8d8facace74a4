//! `\h`: sections of the SQL reference, which is compiled in so that the two cannot differ.

use itertools::Itertools;

use crate::cli::error::Result;

const PAGES: &[&str] = &[
    include_str!("../../../docs/sql.md"),
    include_str!("../../../docs/inference.md"),
    include_str!("../../../docs/squashing.md"),
];

/// Each section's names, from a heading such as `cube_profiles, cube_effects` or `squash(table, order)`, and its text.
fn sections() -> impl Iterator<Item = (Vec<String>, &'static str)> {
    PAGES.iter().flat_map(|page| page.split("\n## ").skip(1)).map(|section| {
        let heading = section.lines().next().unwrap_or_default();
        let names = heading.split('(').next().unwrap_or_default().replace('`', "").to_lowercase();
        (names.split(", ").map(str::to_string).collect(), section.split("\n### ").next().unwrap_or_default())
    })
}

pub fn topics() -> impl Iterator<Item = String> {
    sections().flat_map(|(names, _)| names)
}

pub fn on(topic: &str) -> Result<String> {
    let list = || {
        format!(
            "The topics are:\n{}",
            topics().chunks(5).into_iter().map(|mut line| line.join("  ")).join("\n")
        )
    };
    match sections().find(|(names, _)| names.contains(&topic.to_lowercase())) {
        Some((_, text)) => Ok(text.trim().lines().filter_map(plain).join("\n")),
        None if topic.is_empty() => Ok(list()),
        None => Err(format!("there is no help on {topic}. {}", list()).into()),
    }
}

/// A line of Markdown as it reads best in a terminal.
fn plain(line: &str) -> Option<String> {
    if line.starts_with("```") || line.starts_with("|-") {
        return None;
    }
    let line = line.replace('`', "");
    Some(match line.strip_prefix("| ").and_then(|row| row.trim_end_matches(['|', ' ']).split_once(" | ")) {
        Some((name, meaning)) => format!("  {name:<18} {}", meaning.replace("\\|", "|")),
        None => line.replace("| ", "  ").trim_end_matches(['|', ' ']).to_string(),
    })
}
