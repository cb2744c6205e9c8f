//! Every link between the manual's pages leads to a file, and to a heading if it names one.

use std::fs;

use wisk_tests::*;

fn outside_code_blocks(markdown: &str) -> String {
    markdown.split("```").step_by(2).collect()
}

/// The `#anchor` that GitHub gives each heading.
fn anchors(markdown: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    outside_code_blocks(markdown).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

/// The targets of a page's links, except those on other sites.
fn local_links(markdown: &str) -> Vec<String> {
    let prose: String = outside_code_blocks(markdown).split('`').step_by(2).collect();
    let targets = prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
    targets
        .filter(|target| !target.starts_with("http://") && !target.starts_with("https://"))
        .map(str::to_owned)
        .collect()
}

#[test]
fn every_link_in_the_manual_has_a_target() {
    let pages = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let mut broken = Vec::new();
    for page in pages.chain([root().join("README.md")]) {
        for link in local_links(&fs::read_to_string(&page).unwrap()) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor =
                || anchors(&fs::read_to_string(&target).unwrap()).iter().any(|it| it == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
