//! Property lists, against a reading by plain splitting.

use ullage_engine::record::properties::{get, keys_in, pairs, push, without};

pub(crate) fn check(list: &[u8]) {
    let expected: Vec<(&[u8], &[u8])> = list
        .split(|&byte| byte == 2)
        .filter_map(|pair| {
            let mut halves = pair.splitn(2, |&byte| byte == 1);
            halves.next().zip(halves.next())
        })
        .filter(|(name, value)| !name.is_empty() && !value.is_empty())
        .collect();
    assert_eq!(Vec::from_iter(pairs(list)), expected);

    for &(name, value) in expected.iter().take(4) {
        let words: Vec<u8> = keys_in(b"KEYS", value).flatten().copied().collect();
        assert!(words.iter().eq(value.iter().filter(|&&byte| byte != b' ')));

        let Ok(text) = str::from_utf8(name) else {
            continue;
        };
        let last = expected.iter().rfind(|pair| pair.0 == name).unwrap();
        assert_eq!(get(list, text), str::from_utf8(last.1).ok());

        let rest = without(list, &[text]);
        let others = expected.iter().copied().filter(|pair| pair.0 != name);
        assert_eq!(Vec::from_iter(pairs(&rest)), Vec::from_iter(others.clone()));
        let mut longer = rest.clone();
        push(&mut longer, name, value);
        let all = Vec::from_iter(others.chain([(name, value)]));
        assert_eq!(Vec::from_iter(pairs(&longer)), all);
    }
}
