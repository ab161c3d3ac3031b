macro_rules! languages {
    ($($variant:ident = $code:literal $name:literal,)*) => {
        /// What a peer says it is written in. Anything unknown is `Other`.
        #[derive(Clone, Copy, Debug, Eq, PartialEq)]
        #[non_exhaustive]
        pub enum Language {
            $($variant = $code,)*
        }

        impl Language {
            /// The name used in JSON, such as `JAVA`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub(crate) fn from_name(name: &str) -> Self {
                let mut all = [$(Self::$variant,)*].into_iter();
                let found = all.find(|it| it.name().eq_ignore_ascii_case(name));
                found.unwrap_or(Self::Other)
            }

            pub(crate) fn from_code(code: u8) -> Self {
                match code {
                    $($code => Self::$variant,)*
                    _ => Self::Other,
                }
            }
        }
    };
}

languages! {
    Java = 0 "JAVA",
    Cpp = 1 "CPP",
    DotNet = 2 "DOTNET",
    Python = 3 "PYTHON",
    Delphi = 4 "DELPHI",
    Erlang = 5 "ERLANG",
    Ruby = 6 "RUBY",
    Other = 7 "OTHER",
    Http = 8 "HTTP",
    Go = 9 "GO",
    Php = 10 "PHP",
    Oms = 11 "OMS",
    Rust = 12 "RUST",
    NodeJs = 13 "NODE_JS",
}
