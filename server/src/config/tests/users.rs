//! The keys for users and policies.

use super::*;

const ON: &str = "authenticationEnabled=true\nauthorizationEnabled=true\n";
const INNER: &str =
    r#"innerClientAuthenticationCredentials={"accessKey":"root","secretKey":"hunter2"}"#;

#[test]
fn a_file_written_for_rocketmq_is_read_without_a_warning() {
    let Loaded { settings, warnings } = read(&format!(
        r#"authenticationEnabled = true
        authenticationProvider = org.apache.rocketmq.auth.authentication.provider.DefaultAuthenticationProvider
        authenticationMetadataProvider = org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider
        authenticationStrategy = org.apache.rocketmq.auth.authentication.strategy.StatefulAuthenticationStrategy
        authenticationWhitelist = 34, apache.rocketmq.v2.HeartbeatRequest,
        initAuthenticationUser = {{ "username": "first", "password": 20261231 }}
        {INNER}
        authorizationEnabled = true
        authorizationProvider = org.apache.rocketmq.auth.authorization.provider.DefaultAuthorizationProvider
        authorizationMetadataProvider = org.apache.rocketmq.auth.authorization.provider.LocalAuthorizationMetadataProvider
        authorizationStrategy = org.apache.rocketmq.auth.authorization.strategy.StatelessAuthorizationStrategy"#
    ));
    assert_eq!(warnings, [""; 0]);
    let users = &settings.security.users;
    assert!(users.authorizes && settings.security.keeps_strangers_out());
    assert_eq!(
        users.first,
        Some(crate::account::Login::new("first", "20261231"))
    );
    assert!(users.unsigned.has_code(34) && !users.unchecked.has_code(34));
    assert!(
        users
            .unsigned
            .has_name("apache.rocketmq.v2.HeartbeatRequest")
    );
    assert!(!format!("{settings:?}").contains("hunter2"));
}

#[test]
fn what_is_contradictory_or_unsafe_is_named_without_the_password() {
    let clash = format!(
        "{INNER}\ninitAuthenticationUser={{\"username\":\"root\",\"password\":\"hunter3\"}}"
    );
    for (line, cause) in [
        ("authenticationEnabled=false", "name any user"),
        ("aclEnable=true", "migrateAuthFromV1Enabled"),
        ("authenticationProvider=com.example.Ldap", "no Java class"),
        ("initAuthenticationUser=root:hunter2", "username"),
        (
            r#"initAuthenticationUser={"username":"root","password":""}"#,
            "username",
        ),
        (&clash, "another password"),
        (
            "brokerRole=SLAVE\nbrokerId=1\nnamesrvAddr=a:1",
            "innerClientAuthenticationCredentials",
        ),
    ] {
        let refusal = refusal(format!("{ON}{line}"));
        assert!(
            refusal.contains(cause) && !refusal.contains("hunter"),
            "{refusal}"
        );
    }
    for (line, cause) in [
        ("authenticationWhitelist=10.0.0.1", "not addresses"),
        ("authorizationWhitelist=3005", "always checked"),
        (
            r#"initAuthenticationUser={"username":"a","password":"12345678"}"#,
            "samples",
        ),
        ("migrateAuthFromV1Enabled=true", "no plain_acl.yml"),
        ("userCacheMaxNum=5", "in memory"),
    ] {
        assert_one_warning(&format!("{ON}{line}"), cause);
    }
}
