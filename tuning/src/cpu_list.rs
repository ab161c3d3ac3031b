//! The kernel's way of writing a set of CPUs, as in `0-3,8`.

use rustix::thread::CpuSet;

pub(crate) fn parse(text: &str) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse::<usize>().ok()?.min(CpuSet::MAX_CPU))
    };
    text.split(',').filter_map(range).flatten().collect()
}

pub(crate) fn show(cpus: &[usize]) -> String {
    let mut cpus = cpus.to_vec();
    cpus.sort_unstable();
    cpus.dedup();
    let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_become_ranges_and_back() {
        assert_eq!(show(&[8, 0, 2, 1, 1, 10, 11]), "0-2,8,10-11");
        assert_eq!(parse("0-2,8,10-11"), [0, 1, 2, 8, 10, 11]);
        assert!(parse("").is_empty());
    }
}
