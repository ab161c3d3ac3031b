//! `plain_acl.yml` and the files in `acl/` beside it, as RocketMQ 4.9 reads them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};

use super::yaml::{self, Fault, Node};
use crate::account::rights::{MAY_PUB, MAY_SUB, Permissions};
use crate::account::{Grants, Login, Pattern, PlainAccount, PlainAccounts};
use crate::config::{decode, read_bounded};
use crate::error::quote;
use crate::names::RETRY_PREFIX;

const MIN_KEY_CHARS: usize = 7;
/// Files and folders under `acl/`.
const MAX_ENTRIES: usize = 1024;

/// The files that hold rules, in the order in which they count.
pub(super) fn files(main: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let (mut files, mut folders, mut seen) = (Vec::new(), vec![main.with_file_name("acl")], 0);
    while let Some(folder) = folders.pop() {
        let entries = match folder.read_dir() {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                continue;
            }
            entries => entries.with_context(|| format!("cannot list {folder:?}"))?,
        };
        for entry in entries {
            let path = entry
                .with_context(|| format!("cannot list {folder:?}"))?
                .path();
            seen += 1;
            ensure!(
                seen <= MAX_ENTRIES,
                "{folder:?} may hold {MAX_ENTRIES} files"
            );
            if path
                .extension()
                .is_some_and(|end| end == "yml" || end == "yaml")
            {
                files.push(path);
            } else if path.is_dir() {
                folders.push(path);
            }
        }
    }
    files.sort();
    if files.is_empty() || main.exists() {
        files.push(main.to_owned());
    }
    Ok(files)
}

/// Also returns warnings. Neither they nor an error hold a secret.
pub(crate) fn load(main: &Path) -> anyhow::Result<(PlainAccounts, Vec<String>)> {
    let (mut reading, mut warnings, mut has_content) = (Reading::default(), Vec::new(), false);
    for path in files(main)? {
        let bytes = read_bounded(&path).map_err(|error| {
            anyhow!(
                "cannot read the access rules in {path:?}: {error}; aclFile says where they are"
            )
        })?;
        let place = |Fault { line, problem }| format!("{path:?}, line {line}: {problem}");
        has_content |= reading
            .add(&decode(&bytes))
            .map_err(|fault| anyhow!(place(fault)))?;
        warnings.extend(reading.warnings.drain(..).map(place));
    }
    ensure!(
        has_content,
        "{main:?} is empty; list the accounts, or write `accounts: []` to let no one in"
    );
    Ok((reading.rules, warnings))
}

#[derive(Default)]
struct Reading {
    rules: PlainAccounts,
    warnings: Vec<Fault>,
}

impl Reading {
    /// Says whether the file had any content.
    fn add(&mut self, text: &str) -> Result<bool, Fault> {
        let Some(root) = yaml::parse(text)? else {
            return Ok(false);
        };
        for [key, value] in distinct_pairs(&root)? {
            match key.text()? {
                "globalWhiteRemoteAddresses" => {
                    for item in value.list()? {
                        self.rules.white_list.extend(patterns(item)?);
                    }
                }
                "accounts" => value
                    .list()?
                    .iter()
                    .try_for_each(|item| self.add_account(item))?,
                "dataVersion" => {}
                _ => self.ignore(key, value)?,
            }
        }
        Ok(true)
    }

    fn add_account(&mut self, node: &Node) -> Result<(), Fault> {
        let (mut access_key, mut secret_key, mut is_admin, mut white_list) =
            ("", "", false, Vec::new());
        let (mut topics, mut groups) = (Grants::default(), Grants::default());
        for [key, value] in distinct_pairs(node)? {
            match key.text()? {
                "accessKey" => access_key = value.text()?,
                "secretKey" => secret_key = value.text()?,
                "whiteRemoteAddress" => white_list = patterns(value)?,
                "admin" => is_admin = boolean(value)?,
                "defaultTopicPerm" => topics.otherwise = self.rights(value, value.text()?),
                "defaultGroupPerm" => groups.otherwise = self.rights(value, value.text()?),
                list @ ("topicPerms" | "groupPerms") => {
                    for item in value.list()? {
                        let (name, rights) = (item.text()?.split_once('=')).ok_or_else(|| {
                            item.fault("write a name and its rights, such as orders=PUB|SUB")
                        })?;
                        let (grants, name) = match (list, name.trim().strip_prefix(RETRY_PREFIX)) {
                            ("topicPerms", None) => (&mut topics, name.trim()),
                            ("topicPerms", Some(group)) => (&mut groups, group),
                            _ => (&mut groups, name.trim()),
                        };
                        let rights = self.rights(item, rights);
                        if rights == 0 && name.contains(['*', '?', ',', ' ', '"', '\'']) {
                            return Err(item.fault(
                                "this would deny nothing; write one name, with no wildcard or quotes",
                            ));
                        }
                        grants.by_name.insert(name.to_owned(), rights);
                    }
                }
                _ => self.ignore(key, value)?,
            }
        }
        if [access_key, secret_key]
            .iter()
            .any(|key| key.chars().count() < MIN_KEY_CHARS)
        {
            return Err(node.fault(format!("an account needs an accessKey and a secretKey of {MIN_KEY_CHARS} characters or more")));
        }
        let name = quote(access_key);
        if self.rules.by_key.contains_key(access_key) {
            self.warnings
                .push(node.fault(format!("account {name} is ignored here: it came before")));
            return Ok(());
        }
        let login = Login::new(access_key, secret_key);
        if login.has_sample_secret() {
            let problem = format!("account {name} has the secret of RocketMQ's sample; change it");
            self.warnings.push(node.fault(problem));
        }
        if !is_admin && !white_list.is_empty() {
            let problem = format!(
                "from its whiteRemoteAddress, account {name} may do all that an admin may, without its secret"
            );
            self.warnings.push(node.fault(problem));
        }
        let account = PlainAccount {
            login,
            white_list,
            is_admin,
            topics,
            groups,
        };
        self.rules.by_key.insert(access_key.to_owned(), account);
        Ok(())
    }

    fn rights(&mut self, node: &Node, text: &str) -> Permissions {
        match text.trim() {
            "PUB" => MAY_PUB,
            "SUB" => MAY_SUB,
            "PUB|SUB" | "SUB|PUB" => MAY_PUB | MAY_SUB,
            "DENY" | "" => 0,
            _ => {
                self.warnings
                    .push(node.fault("this is read as DENY; write PUB, SUB, PUB|SUB or DENY"));
                0
            }
        }
    }

    /// A list under an unknown key is probably misspelt or misplaced, and may hold a denial.
    fn ignore(&mut self, key: &Node, value: &Node) -> Result<(), Fault> {
        if value.list().is_ok_and(|items| !items.is_empty()) {
            return Err(key.fault("no list has this key here; check its spelling and its indent"));
        }
        self.warnings
            .push(key.fault("this key is unknown, and is ignored"));
        Ok(())
    }
}

/// Passing over a repeated key, or a merge, could drop a denial.
fn distinct_pairs(map: &Node) -> Result<&[[std::rc::Rc<Node>; 2]], Fault> {
    let (pairs, mut seen) = (map.pairs()?, std::collections::HashSet::new());
    for [key, _] in pairs {
        match key.text()? {
            "<<" => return Err(key.fault("merges are not supported; write the keys out")),
            name if !seen.insert(name) => {
                return Err(key.fault("this key came before; join the two"));
            }
            _ => {}
        }
    }
    Ok(pairs)
}

fn patterns(node: &Node) -> Result<Vec<Pattern>, Fault> {
    Pattern::parse_list(node.text()?).ok_or_else(|| {
        node.fault(
            "write addresses as 10.0.0.1, 10.0.0.1,10.0.0.2, 10.0.0.{1,2}, 10.0.0.1-9 or 10.0.*.*",
        )
    })
}

fn boolean(node: &Node) -> Result<bool, Fault> {
    match &*node.text()?.to_ascii_lowercase() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" | "" => Ok(false),
        _ => Err(node.fault("write true or false")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use ullage_protocol::signature::SecretKey;

    use super::*;
    use crate::account::rights::{GET_TOPIC, PUB, SUB};
    use crate::account::{Directory, Holder};

    fn read(text: &str) -> Result<Reading, Fault> {
        let mut reading = Reading::default();
        reading.add(text).map(|_| reading)
    }

    #[test]
    fn lists_beat_defaults_and_bind_an_admin_that_has_them() {
        let Reading { rules, warnings } = read(
            "accounts:\r\n\
             - !!org.apache.rocketmq.common.PlainAccessConfig\r\n  accessKey: billing\r\n  secretKey: 00123456\r\n  \
               whiteRemoteAddress:\r\n  defaultTopicPerm: SUB\r\n  topicPerms: &shared [a=DENY, ' b = PUB ', '%RETRY%g=SUB']\r\n\
             - {accessKey: bounded, secretKey: 23456789, admin: true, topicPerms: *shared}\r\n\
             - {accessKey: operator, secretKey: 23456789, admin: true, defaultTopicPerm: DENY}\r\n\
             dataVersion: [{counter: 1}]",
        )
        .unwrap();
        assert!(warnings.is_empty(), "{warnings:?}");
        let may = |key: &str, topic, rights| {
            let holder = Holder::Plain(&rules.by_key[key]);
            let caller =
                Directory::Plain(Default::default()).caller(Some(holder), [0; 4].into(), false);
            caller.check_topic(topic, rights).is_ok()
        };
        assert!(
            may("billing", "other", SUB)
                && may("billing", "b", PUB)
                && may("billing", "%RETRY%g", SUB)
        );
        assert!(
            !may("billing", "other", PUB)
                && !may("billing", "a", GET_TOPIC)
                && !may("billing", "b", SUB)
        );
        assert!(!may("billing", "%RETRY%h", SUB) && !may("billing", "SCHEDULE_TOPIC_XXXX", SUB));
        assert!(may("bounded", "b", PUB) && !may("bounded", "other", SUB));
        assert!(may("operator", "a", PUB) && may("operator", "SCHEDULE_TOPIC_XXXX", SUB));
        let sign = |key: &SecretKey| key.sign([].into_iter(), b"body");
        assert_eq!(
            sign(rules.by_key["billing"].login.key()),
            sign(&SecretKey::new("00123456"))
        );
    }

    #[test]
    fn a_fault_or_a_doubt_names_its_line_and_no_secret() {
        let account = "accounts:\n- accessKey: billing\n  secretKey: hunter2hunter2\n";
        for (rest, is_fault, words) in [
            ("  admin: maybe", true, "true or false"),
            ("  topicPerms: orders=PUB", true, "a list"),
            ("  topicPerms: [orders]", true, "orders=PUB"),
            ("  secretKey: hunter2hunter2", true, "came before"),
            ("  whiteRemoteAddress: 10.0.0.0/8", true, "10.0.*.*"),
            ("  <<: {admin: true}", true, "merges"),
            (
                "- {accessKey: another, secretKey: hunter}",
                true,
                "7 characters",
            ),
            ("  admin: \"hunter2hunter2", true, "not YAML"),
            ("  defaultTopicPerm: pub", false, "read as DENY"),
            ("  topicPerm: [a=DENY]", true, "spelling"),
            ("topicPerms: [a=DENY]", true, "indent"),
            ("  topicPerms: [pay*=DENY]", true, "no wildcard"),
            ("  colour: red", false, "unknown"),
            (
                "- {accessKey: RocketMQ, secretKey: 12345678}",
                false,
                "sample",
            ),
            (
                "- {accessKey: billing, secretKey: hunter2hunter2}",
                false,
                "came before",
            ),
        ] {
            let outcome = read(&format!("{account}{rest}"));
            assert_eq!(outcome.is_err(), is_fault, "{rest}");
            let Fault { line, problem } =
                outcome.map_or_else(|fault| fault, |mut it| it.warnings.remove(0));
            assert!(
                line == 4 && problem.contains(words) && !problem.contains("hunter"),
                "{rest}: {line}: {problem}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_text_gives_rules_or_a_printable_fault(
            text in r"(accounts|topicPerms|globalWhiteRemoteAddresses|: |- |\n|  |[\[\]{},=*&!'?.:a1é\x00-\x1F-]){0,24}"
        ) {
            let faults = read(&text).map_or_else(|fault| vec![fault], |reading| reading.warnings);
            prop_assert!(faults.iter().all(|fault| !fault.problem.contains(char::is_control)));
        }
    }
}
