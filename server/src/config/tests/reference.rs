//! Writes docs/reference/settings.md from the tables of keys.

use ullage_testkit::check_reference;

use super::*;
use crate::config::keys::{Key, Section};
use crate::config::unsupported::{Unsupported, When};

const INTRODUCTION: &str = "\
# Settings

<!-- `make reference` writes this from server/src/config. -->

These are the keys of `broker.conf`, with their defaults. Sizes are bytes, or take a binary unit:
`512MiB`, `2G`. † marks a key that only Ullage has, and ↻ one that SIGHUP, `updateBrokerConfig` or
`updateNamesrvConfig` can change.
Each is also [a variable](../install.md#variables), such as `ULLAGE_CONF_BROKER_NAME`.

## Broker
";

#[test]
fn the_reference_of_settings_is_current() {
    let mut page = INTRODUCTION.to_owned();
    for (heading, keys) in keys::BROKER {
        page += &format!("\n### {heading}\n\n{}", list(keys));
    }
    let [(heading, keys), (inbound, _), (outbound, _)] = keys::NAME_SERVER else {
        panic!("the name server has a new section");
    };
    page += &format!("\n## {heading}\n\n{}", list(keys));
    page += &format!(
        "\n`ullage namesrv` also takes the keys under \"{inbound}\" and \"{outbound}\".\n"
    );

    page += "\n## Refused keys\n\nThese stop the start; the last two are the name server's.\n\n";
    let refused = unsupported::BROKER.iter().chain(unsupported::NAME_SERVER);
    page.extend(refused.map(refusal_line));

    page += "\n## Ignored keys\n\nEvery other key is ignored, with a warning that says why or names \
             the nearest key. Among them are:\n\n";
    for (names, _) in ignored::REASONS {
        page += &format!("- {}\n", quoted(names));
    }
    page += &format!(
        "\nA misspelling or an empty value of these stops the start: {}.\n",
        quoted(ignored::VITAL)
    );
    check_reference("settings.md", &page);
}

fn list(keys: &[Key]) -> String {
    let line = |key: &Key| {
        let default = key.default.map_or(String::new(), |it| format!("={it}"));
        let own = if key.is_ullage_only { "†" } else { "" };
        let live = if key.is_changeable { "↻" } else { "" };
        format!("- `{}{default}`{own}{live}: {}\n", key.name, key.meaning)
    };
    keys.iter().map(line).collect()
}

fn refusal_line((names, when, why): &Unsupported) -> String {
    let when = match when {
        When::True => "`true`".to_owned(),
        When::False => "`false`".to_owned(),
        When::Above(most) => format!("above {most}"),
        When::Set => "set".to_owned(),
    };
    format!("- {} if {when}: {why}.\n", quoted(names))
}

fn quoted(names: &str) -> String {
    Vec::from_iter(names.split_whitespace().map(|name| format!("`{name}`"))).join(", ")
}

#[test]
fn every_declared_key_is_read_and_none_is_listed_as_ignored() {
    let check = |sections: &'static [Section], read: &dyn Fn(&mut Reader)| {
        let mut reader = Reader::without_file(sections);
        read(&mut reader);
        let in_force = reader.take_in_force();
        for Key { name, .. } in keys::all(sections) {
            assert!(in_force.iter().any(|it| it.key == *name), "{name}");
            let listed = |(names, _): &(&str, &str)| names.split(' ').any(|it| it == *name);
            assert!(!ignored::REASONS.iter().any(listed), "{name}");
        }
    };
    check(keys::BROKER, &|file| drop(Settings::read(file, &host())));
    check(keys::NAME_SERVER, &|file| {
        drop(NameServerSettings::read(file, &host()))
    });
}
