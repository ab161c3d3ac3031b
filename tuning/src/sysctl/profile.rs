//! The profiles, and the syntax of sysctl.d.

/// A set of kernel settings. Its text is a plain sysctl.d file.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Profile {
    pub name: &'static str,
    pub(super) text: &'static str,
}

/// One assignment.
pub(super) struct Line {
    pub(super) key: String,
    pub(super) value: String,
    /// The comment right above it.
    pub(super) reason: Option<String>,
}

impl Profile {
    pub const LATENCY: Self = Self {
        name: "latency",
        text: include_str!("../../profiles/latency.conf"),
    };
    pub const THROUGHPUT: Self = Self {
        name: "throughput",
        text: include_str!("../../profiles/throughput.conf"),
    };
    pub const ALL: [Self; 2] = [Self::LATENCY, Self::THROUGHPUT];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|profile| profile.name == name)
    }
}

pub(super) fn parse(text: &str) -> Vec<Line> {
    let (mut lines, mut comment) = (Vec::new(), Vec::new());
    for line in text.lines().map(str::trim) {
        if let Some(words) = line.strip_prefix(['#', ';']) {
            comment.push(words.trim());
            continue;
        }
        let reason = Some(std::mem::take(&mut comment).join(" ")).filter(|text| !text.is_empty());
        if let Some((key, value)) = line.split_once('=') {
            lines.push(Line {
                key: key.trim().trim_start_matches('-').replace('/', "."),
                value: normal(value),
                reason,
            });
        }
    }
    lines
}

/// The kernel puts tabs between the numbers of one value, and people put spaces.
pub(super) fn normal(value: &str) -> String {
    Vec::from_iter(value.split_whitespace()).join(" ")
}
