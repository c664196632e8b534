//! The stable code of every diagnostic. Scripts match on these, so one is never renamed.

use std::fmt;

macro_rules! codes {
    ($($variant:ident $name:literal $summary:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
        pub enum Code { $(#[serde(rename = $name)] $variant,)* }

        impl Code {
            pub const ALL: &[Code] = &[$(Code::$variant,)*];

            /// The code as users see it, such as `floating-npm`.
            pub fn name(self) -> &'static str {
                match self { $(Code::$variant => $name,)* }
            }

            /// One line on what the code means.
            pub fn summary(self) -> &'static str {
                match self { $(Code::$variant => $summary,)* }
            }
        }
    };
}

codes! {
    // Input
    Usage "usage" "The command line asks for something that cannot be done.",
    NoProject "no-project" "No folder upward has `manifests/`.",
    UnknownClass "unknown-class" "No class has that name.",
    Unreadable "unreadable" "A file is missing, or is not UTF-8 text.",
    Syntax "syntax" "A file is not valid JSON, TOML or Dockerfile syntax.",
    Limit "limit" "The input is past a stated limit of size, nesting or count.",
    UnknownKey "unknown-key" "A table has a key that means nothing there.",
    MissingKey "missing-key" "A table lacks a key that it needs.",
    InvalidValue "invalid-value" "A value has the wrong type or form.",
    Conflict "conflict" "Two entries ask for things that cannot both hold.",
    IncludeCycle "include-cycle" "A file includes itself, directly or through others.",
    OutsideContext "outside-context" "A file lies outside the build context.",
    LineEnds "line-ends" "A file that goes into an image has CRLF, from git or in a script's first line.",
    TailConflict "tail-conflict" "An entry changes what the tail sets.",
    SecretInManifest "secret-in-manifest" "A URL in a manifest holds a password.",
    LiteralText "literal-text" "A value looks like shell, but is taken as it stands.",
    // Pins
    FloatingBase "floating-base" "An image has no tag, or the tag `latest`.",
    FloatingNpm "floating-npm" "An npm package has no exact version.",
    FloatingPip "floating-pip" "A Python package has no exact version.",
    UncheckedDownload "unchecked-download" "A download is not checked against a checksum before use.",
    FloatingGit "floating-git" "A repository is cloned at a branch or tag, which can move.",
    FloatingTool "floating-tool" "A toolchain or a program from Go, Cargo, rustup, mise, conda or gem has no exact version.",
    FloatingDependency "floating-dependency" "A project's dependency from Cargo, Go or Maven has no exact version.",
    FloatingAction "floating-action" "A GitHub Action is not pinned to a commit.",
    FloatingAgent "floating-agent" "A model, MCP server or tool has no exact version.",
    UnknownPin "unknown-pin" "Whether something is pinned cannot be told from the text.",
    BadExemption "bad-exemption" "An exemption names no rule, or gives no reason.",
    UnusedExemption "unused-exemption" "An exemption matches no finding.",
    CommentedOut "commented-out" "A shell comment swallows the lines that continue it.",
    // Generated files
    Drift "drift" "A generated file is missing, stale or edited.",
    RendererChanged "renderer-changed" "Another release of sandcast rendered the file.",
    Orphan "orphan" "A rendered file has no manifest, lock or target any more.",
    NotGenerated "not-generated" "A file that sandcast did not write is in the way.",
    PairMismatch "pair-mismatch" "A base's tag differs from the dependency that it is paired with.",
    // Building
    Io "io" "Reading or writing failed.",
    Tool "tool" "A program that sandcast runs is missing, or failed.",
    Engine "engine" "The container engine is missing, stopped or failed.",
    BuildFailed "build-failed" "The build failed.",
    CheckFailed "check-failed" "One of the manifest's checks failed.",
    StandInBase "stand-in-base" "The image was built on another base than its manifest names.",
    BaseRecompressed "base-recompressed" "The base's own blobs cannot be had from its registry.",
    BaseUserDropped "base-user-dropped" "The base ends as a user of its own, and the image as root.",
    SkippedScript "skipped-script" "An npm install script was not run.",
    SkippedActivation "skipped-activation" "A conda package's activation sets variables that the image lacks.",
    OtherPlatform "other-platform" "A platform of a class cannot be built here, and is left to another machine.",
    // Images
    NoSuchImage "no-such-image" "The image is not where the reference says.",
    NoSuchPackage "no-such-package" "The image has no package of that name.",
    Registry "registry" "A registry could not be reached, or gave an unexpected answer.",
    Unauthorized "unauthorized" "A registry refused the credential.",
    CorruptImage "corrupt-image" "A manifest, config or layer is damaged or does not match its digest.",
    UnreadableDatabase "unreadable-database" "The image has a package database that could not be read.",
    // Publishing
    NotReleasable "not-releasable" "The checkout is not in a state from which a release may be built.",
    MissingImage "missing-image" "The registry lacks an image that the configs name.",
    TagMismatch "tag-mismatch" "A tag exists, and is not what the plan expects.",
    OverlaySkipped "overlay-skipped" "An overlay was not applied to a class or a platform.",
    NoAttestation "no-attestation" "An image gets no release attestation.",
    CloudflareLimit "cloudflare-limit" "An image or the account is past, or near, a limit of Cloudflare's.",
    EndOfFixes "end-of-fixes" "A class is on a line of Cloudflare's Sandbox SDK that gets no more fixes.",
    NotEnforced "not-enforced" "A deploy target cannot enforce a condition of a class's runs.",
    // Cold starts
    OverBudget "over-budget" "A class is larger or slower than its budget allows.",
    StaleReceipt "stale-receipt" "A class's receipt is missing, or is of another manifest or base.",
    NotCold "not-cold" "A sample did not start from nothing.",
    NoHotList "no-hot-list" "A lazy class has no list of the files that it reads first.",
    Worker "worker" "A Worker could not be reached, or refused.",
    // Editing
    NotImported "not-imported" "Part of a Dockerfile could not be carried over.",
    Unresolved "unresolved" "A version, checksum or digest could not be found.",
    StaleLock "stale-lock" "A lock no longer matches what it was made from.",
    // Locks and reproducible images
    OutsideLock "outside-lock" "Something can still change, since no lock holds it.",
    NotReproducible "not-reproducible" "Two builds of one class differ.",
    FullImage "full-image" "A delta or a quick build was asked for, and a full image was made.",
    StillReadable "still-readable" "A deleted file stays readable in a delta's earlier layers.",
    // Advisories and signatures
    Vulnerable "vulnerable" "A package has a known vulnerability, or is malware.",
    NoAdvisories "no-advisories" "Advisories that are needed are missing, or cannot be read.",
    StaleAdvisories "stale-advisories" "The advisories are more than a week old.",
    Acceptance "acceptance" "An accepted advisory has expired, or matches nothing.",
    NotFixed "not-fixed" "A vulnerability has a fix that sandcast could not bring in.",
    Untrusted "untrusted" "A release has no signature of the trusted key.",
    // Runs
    Store "store" "The store of records is damaged, newer than this release, or cannot be written.",
    NoSuchRun "no-such-run" "No record has that id.",
    NotRestored "not-restored" "A condition of a past run is not known, or could not be restored.",
    Snapshot "snapshot" "A snapshot is missing, expired, in use, or another owner's.",
    SecretFound "secret-found" "A secret's value would have been stored.",
    Refused "refused" "A run tried to reach a host that it was not allowed.",
    Guest "guest" "The program inside a sandbox failed, does not answer, or answers nonsense.",
    NoSuchSandbox "no-such-sandbox" "No sandbox has that name.",
    ServiceFailed "service-failed" "A service ended, or did not become ready.",
    NotSynced "not-synced" "A sandbox's work is not on its branch.",
    Cluster "cluster" "The Kubernetes cluster refused a pod, or could not start it.",
    PolicyNotEnforced "policy-not-enforced" "The cluster lets a sandbox's pod reach what its network policy denies.",
    NotApproved "not-approved" "An agent's plan has not been agreed to.",
    UndeclaredImport "undeclared-import" "A project imports what it does not declare.",
    OnlyThisStore "only-this-store" "Runs on other machines may need an image that is to be pruned.",
}

impl Code {
    /// The code of this name.
    pub fn parse(name: &str) -> Option<Code> {
        Code::ALL.iter().copied().find(|code| code.name() == name)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
