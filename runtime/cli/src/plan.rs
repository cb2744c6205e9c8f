//! Draws a job's actions and stages, as text or for Graphviz.

use std::io::{self, Write};

use wisk_engine::{ActionReport, OperatorReport, StageReport};

use crate::terminal::escape_line;
use crate::units;

pub fn write_text(out: &mut dyn Write, actions: &[ActionReport]) -> io::Result<()> {
    for action in actions {
        writeln!(out, "{}", escape_line(&action_title(action)))?;
        for stage in &action.stages {
            let parents: Vec<String> = stage.parents.iter().map(u32::to_string).collect();
            match parents.as_slice() {
                [] => writeln!(out, "  {}", stage_title(stage))?,
                _ => writeln!(out, "  {}, after {}", stage_title(stage), parents.join(" and "))?,
            }
            let width = stage.operators.iter().map(|o| operator_name(o).len()).max().unwrap_or(0);
            for operator in &stage.operators {
                let name = operator_name(operator);
                writeln!(out, "    {}", escape_line(&format!("{name:width$}  {}", operator.site)))?;
            }
        }
    }
    Ok(())
}

pub fn write_dot(out: &mut dyn Write, actions: &[ActionReport]) -> io::Result<()> {
    writeln!(out, "digraph job {{\n  rankdir=LR\n  node [shape=box, style=rounded]")?;
    for action in actions {
        writeln!(out, "  subgraph cluster_{} {{", action.id)?;
        writeln!(out, "    label=\"{}\"", dot_text(&action_title(action)))?;
        for stage in &action.stages {
            let mut label = format!("{}\\n", stage_title(stage));
            for operator in &stage.operators {
                label += &dot_text(&format!("{}  {}", operator_name(operator), operator.site));
                label += "\\l";
            }
            let style = if stage.skipped { ", style=\"rounded,dashed\"" } else { "" };
            writeln!(out, "    stage_{} [label=\"{label}\"{style}]", stage.id)?;
            for parent in &stage.parents {
                writeln!(out, "    stage_{parent} -> stage_{}", stage.id)?;
            }
        }
        writeln!(out, "  }}")?;
    }
    writeln!(out, "}}")
}

fn action_title(action: &ActionReport) -> String {
    format!("action {}: {} at {}", action.id, action.name, action.site)
}

fn stage_title(stage: &StageReport) -> String {
    let skipped = if stage.skipped { ", skipped" } else { "" };
    format!("stage {}: {}{skipped}", stage.id, units::count(stage.tasks, "task"))
}

fn operator_name(operator: &OperatorReport) -> String {
    format!("{}{}", operator.name, if operator.cached { " (cached)" } else { "" })
}

/// For the inside of a quoted label, where Graphviz reads backslashes and HTML entities.
fn dot_text(text: &str) -> String {
    escape_line(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_leave_its_label() {
        assert_eq!(super::dot_text("a\"] b\\\n&lt;"), r#"a\"] b\\\\n&amp;lt;"#);
    }
}
