//! Code that the workspace's jobs share.

use wisk_sdk::prelude::*;

pub fn without_blank_lines(lines: &Rdd<Text>) -> Rdd<Text> {
    lines.filter(|line| !line.trim().is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blank_lines_are_left_out() -> Result<()> {
        let lines = Context::new().parallelize(["a", " ", "b"].map(Text::from), 2);
        assert_eq!(without_blank_lines(&lines).count()?, 2);
        Ok(())
    }
}
