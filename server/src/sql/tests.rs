use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::parser::DEPTH_MAX;
use super::*;

const MESSAGE: [(&str, &str); 8] = [
    ("TAGS", "paid"),
    ("n", "5"),
    ("ten", "10"),
    ("price", "9.5"),
    ("big", "5000000000"),
    ("flag", "True"),
    ("who", "o'neil 中"),
    ("padded", " 2.5f "),
];

fn matches(text: &str) -> bool {
    let expression = Expression::parse(text).unwrap_or_else(|error| panic!("{text}: {error}"));
    expression.matches(|name| {
        MESSAGE
            .iter()
            .find(|pair| pair.0 == name)
            .map(|pair| pair.1)
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    True,
    False,
    Unknown,
}

/// Tells the outcomes apart as a subscriber could.
fn outcome(text: &str) -> Outcome {
    match ["(#)", "NOT (#)", "(#) OR TRUE"].map(|form| matches(&form.replace('#', text))) {
        [true, false, true] => Outcome::True,
        [false, true, true] => Outcome::False,
        [false, false, true] => Outcome::Unknown,
        other => panic!("{text}: {other:?}"),
    }
}

#[track_caller]
fn assert_all(expected: Outcome, texts: &[&str]) {
    for text in texts {
        assert_eq!(outcome(text), expected, "{text}");
    }
}

#[test]
fn every_operator_selects() {
    assert_all(
        Outcome::True,
        &[
            "TAGS = 'paid' and n <> 4",
            "n > 4 AND n >= 5 AND n < 6 AND n <= 5 AND n > -1",
            "n BETWEEN 5 AND 6 AND n NOT BETWEEN 6 AND 7",
            "TAGS IN ('z', 'paid', 'a') AND TAGS NOT IN ('Paid')",
            "absent IS NULL AND tags IS NULL AND TAGS IS NOT NULL",
            "who CONTAINS '''n' AND who STARTSWITH 'o' AND who ENDSWITH '中'",
            "who NOT CONTAINS 'x' AND who NOT STARTSWITH 'n' AND who NOT ENDSWITH 'l'",
            "n = 5 OR n = 6 AND n = 7",
            "n /* five */ = -- or so\n 5L",
            "1 = 1 AND 'x' = 'x' AND n > 0L",
        ],
    );
    assert_all(
        Outcome::False,
        &["n > 5", "n BETWEEN 6 AND 7", "TAGS IN ('a')", "n IS NULL"],
    );
    assert!(matches("n = 5 -- with no line end"));
}

#[test]
fn numbers_compare_by_value_however_they_are_written() {
    assert_all(
        Outcome::True,
        &[
            "price > 9.0 AND price = 95E-1 AND n = 5. AND padded = 2.5",
            "price > 9 AND price < 10 AND price BETWEEN 9 AND 10 AND price <> 9",
            "big > 4000000000 AND big > 1.0 AND big > 0",
            "n < ten AND n <> '05' AND n > -1.5",
            "flag = TRUE AND TRUE = flag AND TAGS = FALSE",
        ],
    );
    let expression = Expression::parse("id = 9223372036854775807").unwrap();
    assert!(expression.matches(|_| Some("9223372036854775807")));
    assert!(!expression.matches(|_| Some("9223372036854775808")));
}

#[test]
fn text_that_is_no_number_leaves_only_its_own_comparison_unknown() {
    assert_all(
        Outcome::Unknown,
        &["TAGS = 1", "TAGS <> 1", "TAGS < n", "padded > 1"],
    );
    assert_all(Outcome::True, &["n = 5 OR TAGS > 1", "TAGS > 1 OR n = 5"]);
    assert_all(Outcome::False, &["TAGS > 1 AND n = 6"]);
}

#[test]
fn a_missing_property_is_mostly_unknown() {
    assert_all(
        Outcome::Unknown,
        &[
            "absent = 1",
            "absent <> 1",
            "absent > 1",
            "1 > absent",
            "absent NOT IN ('a')",
            "absent NOT BETWEEN 1 AND 2",
            "NULL AND TRUE",
            "NULL OR FALSE",
        ],
    );
    assert_all(
        Outcome::False,
        &["1 = absent", "absent NOT CONTAINS 'a'", "NULL AND FALSE"],
    );
    assert_all(
        Outcome::True,
        &["absent = missing", "1 <> absent", "NULL OR TRUE"],
    );
}

#[test]
fn refusals_name_the_character_and_the_cure() {
    for (text, position, cure) in [
        ("", 1, "expected a property's name"),
        ("*", 1, "TRUE matches everything"),
        ("a = '中' AND b != 1", 15, "write <>"),
        ("a = \"x\"", 5, "single quotes"),
        ("a = 'x", 5, "close it with '"),
        ("a /*/", 3, "close it with */"),
        ("a = 9223372036854775808", 5, "64 bits"),
        ("a > 0.0", 5, "write zero as 0"),
        ("a > 1e999", 5, "below 1.8E308"),
        ("(a = 1", 7, "close the parenthesis"),
        ("a = 1 AND 2", 11, "not a condition"),
        ("a > '1'", 5, "drop the quotes"),
        ("NOT a > 1", 5, "in parentheses"),
        ("1 < a < 3", 1, "BETWEEN"),
        ("a = NULL", 5, "IS NULL"),
        ("TRUE = 1", 8, "cannot equal a number"),
        ("a BETWEEN 2 AND 1.5", 11, "swap them"),
        ("a IN (1)", 7, "single quotes"),
        ("'a' IN ('x')", 1, "without quotes"),
        ("a IS 1", 6, "NULL or NOT NULL"),
        ("a NOT LIKE 'x'", 7, "CONTAINS"),
        ("a = 1 AND name like 'x%'", 16, "no LIKE"),
        ("a = 1 ADN b = 2", 7, "AND or OR"),
        ("a IS NULL b", 11, "AND, OR or the end"),
        ("a = 'x' 'y'", 9, "AND or OR"),
        ("a = 0x10", 6, "AND or OR"),
        ("a = 1) OR (b = 2", 6, "closes nothing"),
        ("a = 007", 5, "leading zeros"),
        ("order-type = 'x'", 6, "no arithmetic"),
        ("a > b + 1", 7, "no arithmetic"),
        ("-a = 1", 1, "no arithmetic"),
        ("urgent", 1, "name = TRUE"),
        ("NOT a = 3", 5, "in parentheses"),
        ("'region' = 'eu'", 1, "without quotes"),
        ("'region' IS NOT NULL", 1, "without quotes"),
        ("'name' CONTAINS 'x'", 1, "without quotes"),
        ("a CONTAINS ''", 12, "never found"),
        ("a = b = 1", 9, "cannot equal a number"),
        ("a BETWEEN -1 AND -5", 11, "swap them"),
        ("a NOT BETWEEN 5 AND 1", 15, "swap them"),
    ] {
        let error = Expression::parse(text).unwrap_err().to_string();
        assert!(
            error.contains(&format!("character {position}: ")),
            "{text}: {error}"
        );
        assert!(error.contains(cure), "{text}: {error}");
    }
}

#[test]
fn the_largest_expressions_fit_a_small_stack_and_larger_ones_are_refused() {
    let nested = |depth| format!("{}n = 5{}", "(".repeat(depth), ")".repeat(depth));
    let chained = |links| format!("TRUE{}", " = TRUE".repeat(links));
    let accepted = [
        nested(DEPTH_MAX),
        chained(DEPTH_MAX),
        format!("{}TRUE", "NOT ".repeat(DEPTH_MAX)),
        format!("{}n=5", "n=4 OR ".repeat(BYTES_MAX / 7 - 1)),
    ];
    let small_stack = std::thread::Builder::new().stack_size(1 << 20);
    let run = small_stack.spawn(move || accepted.iter().all(|text| matches(text)));
    assert!(run.unwrap().join().unwrap());

    for (text, fault) in [
        (nested(DEPTH_MAX + 1), Fault::TooDeep),
        (chained(DEPTH_MAX + 1), Fault::TooDeep),
        (format!("({}) IS NULL", chained(DEPTH_MAX)), Fault::TooDeep),
        ("+".repeat(BYTES_MAX), Fault::TooDeep),
        ("中".repeat(BYTES_MAX), Fault::TooLong),
    ] {
        assert_eq!(Expression::parse(&text).unwrap_err().fault, fault);
    }
}

#[test]
fn threads_can_share_an_expression() {
    let expression = std::sync::Arc::new(Expression::parse("a = 1").unwrap());
    assert!(
        std::thread::spawn(move || expression.matches(|_| Some("1")))
            .join()
            .unwrap()
    );
}

fn condition() -> impl Strategy<Value = String> {
    let comparison = r"(n|price|TAGS|absent) (=|<>|<|>=) (5|9\.5|ten|absent)";
    comparison.prop_recursive(3, 8, 2, |inner| {
        (inner.clone(), "(AND|OR)( NOT)?", inner).prop_map(|(a, op, b)| format!("({a}) {op} ({b})"))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn de_morgan_holds_through_unknowns(a in condition(), b in condition()) {
        prop_assert_eq!(
            outcome(&format!("NOT (({a}) AND ({b}))")),
            outcome(&format!("NOT ({a}) OR NOT ({b})"))
        );
    }

    #[test]
    fn integers_order_as_they_do_in_rust(value: i64, low in -9..9_i64, span in 0..i64::MAX - 9) {
        let (high, text) = (low + span, value.to_string());
        let expression = Expression::parse(&format!("v BETWEEN {low} AND {high}")).unwrap();
        prop_assert_eq!(expression.matches(|_| Some(&text)), (low..=high).contains(&value));
    }

    #[test]
    fn any_text_can_be_quoted(text in "['a中\\\\\n]{0,6}") {
        let expression = Expression::parse(&format!("v = '{}'", text.replace('\'', "''"))).unwrap();
        prop_assert!(expression.matches(|_| Some(&text)));
        prop_assert!(!expression.matches(|_| Some("other")));
    }

    #[test]
    fn any_text_compiles_or_gets_a_printable_refusal(
        text in r"(n|NOT |IN|AND |BETWEEN |IS |NULL|[-+<>=(),'.eL019 /*]|(?s:.)){0,12}"
    ) {
        match Expression::parse(&text) {
            Ok(expression) => _ = expression.matches(|_| Some("1")),
            Err(error) => {
                prop_assert!(error.position <= text.chars().count() + 1);
                prop_assert!(!error.to_string().contains(char::is_control));
            }
        }
    }
}
