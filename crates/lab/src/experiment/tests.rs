use super::*;

fn builtin(name: &str, link: &str) -> Experiment {
    let overrides = Overrides { link: toml::from_str(link).unwrap(), ..Overrides::default() };
    Experiment::load(Path::new(name), overrides).unwrap()
}

fn complaint(text: &str) -> String {
    let source = Source { path: Path::new("mine.toml"), text };
    Experiment::parse(&source, Overrides::default()).unwrap_err().to_string()
}

#[test]
fn every_built_in_experiment_loads_and_its_published_figures_name_its_cells() {
    // Two wait for the user's own traffic.
    for (name, title) in Experiment::builtin().filter(|(name, _)| !["app", "urls"].contains(name)) {
        let experiment = builtin(name, "");
        assert_eq!(experiment.warnings(), [""; 0], "{name}");
        assert!(!title.is_empty() && !experiment.about.is_empty(), "{name}");
        for figure in experiment.published.iter().flat_map(|published| &published.figures) {
            let named = |cell: &Cell| figure.is_about(&cell.network.name, cell.network.down.loss);
            assert!(experiment.cells.iter().any(named), "{name}: {figure:?}");
        }
    }
}

#[test]
fn the_floors_are_the_formulas() {
    let floors = |name| {
        let cells = builtin(name, "").cells;
        [0, 5, 17]
            .map(|at| format!("{:.1}", cells[at].workload.plan.floor(&cells[at].network).unwrap()))
    };
    assert_eq!(floors("gallery"), ["8.9", "9.2", "3.2"]);
    assert_eq!(floors("feed"), ["1.9", "2.2", "1.4"]);
}

#[test]
fn a_floor_follows_the_policer_and_the_trials_place_in_a_radio() {
    let floor = |link, seed| {
        let Experiment { cells, contenders, .. } = builtin("feed", link);
        cells[0].floor(&contenders[0], seed).unwrap()
    };
    // Two round trips, and all but the bucket of 720 KB at 1 Mbit/s.
    let policed = floor("like = 'lte'\npolicer = '1mbit'\npolicer-burst = '95KB'", 1);
    assert!((policed - 5.14).abs() < 1e-6, "{policed}");
    let [first, again, other] = [1, 1, 2].map(|seed| floor("like = 'radio-3g'", seed));
    assert!(first == again && first != other, "{first}, {again}, {other}");
}

#[test]
fn a_floor_counts_the_origins_delay_in_each_round_trip_and_a_crowd_has_none() {
    let floor = |name| {
        let Experiment { cells, contenders, .. } = builtin(name, "");
        cells[0].floor(&contenders[0], 1)
    };
    let more = floor("relay").unwrap() - floor("gallery").unwrap();
    assert!((more - 17.0 * 0.01).abs() < 1e-6, "{more}");
    assert_eq!(floor("rush"), None);
}

#[test]
fn two_radios_of_one_kind_start_at_places_of_their_own() {
    let Experiment { cells, .. } =
        builtin("feed", "like = 'radio-3g'\nsecond = { like = 'radio-3g' }");
    let placed = cells[0].network.placed(&mut Rng::new(1));
    let floors: Vec<_> = placed.links().map(|link| cells[0].workload.plan.floor(link)).collect();
    assert!(matches!(floors[..], [Some(first), Some(second)] if first != second), "{floors:?}");
}

#[test]
fn drawn_networks_have_what_radios_have_and_yield_to_flags() {
    let described = |link| {
        builtin("drawn", link).cells.iter().map(|cell| cell.network.describe()).collect::<Vec<_>>()
    };
    let all = described("").concat();
    for word in ["a trace", "retried", "batches up", "a stall", "CoDel", "policed", "down from"] {
        assert!(all.contains(word), "{word}");
    }
    assert!(described("retry = '7%'").iter().all(|network| network.contains("7% retried")));
}

#[test]
fn flags_narrow_a_sweep_or_replace_the_networks() {
    assert_eq!(builtin("gallery", "").cells.len(), 3 * 6 + 4);
    assert_eq!(builtin("gallery", "loss = '7%'").cells.len(), 3 + 4);
    let experiment = builtin("gallery", "like = 'lte'\njitter = '5ms'");
    assert_eq!(experiment.cells.len(), 6);
    assert_eq!(
        experiment.cells[2].network.describe(),
        "12 Mbit/s down, 12 Mbit/s up, RTT 70 ms, a queue of 70 packets, 5% loss each way, jitter up to 5 ms"
    );
    assert!(experiment.published.is_none());
}

#[test]
fn a_link_is_what_was_asked_for_or_a_note_says_what_it_is() {
    let india = builtin("gallery", "like = 'india'");
    assert_eq!(Vec::from_iter(india.cells.iter().map(|cell| cell.network.down.loss)), [0.08]);
    assert!(india.cells[0].is_stress() && india.notes.is_empty());
    assert!(builtin("handshake", "like = 'india'").notes[0].contains("replace that of india"));
    assert!(builtin("gallery", "down = '5mbit'").notes[0].ends_with("the round trip is 0 ms."));
}

#[test]
fn trials_are_added_only_where_none_are_stated() {
    let until = |least, seconds| Trials::UntilFirm { least, limit: Duration::from_secs(seconds) };
    assert_eq!(builtin("gallery", "").trials, Trials::Exactly(5));
    assert_eq!(builtin("gallery", "like = 'lte'").trials, until(5, 160));
    let trials = |keys: &str, trials: u32, time_limit: Option<&str>| {
        let text = format!("version = 1\n{keys}\nworkload = [{{ requests = {{ size = '1KB' }} }}]");
        let overrides = Overrides {
            trials: NonZeroU32::new(trials),
            time_limit: time_limit.map(|time| time.parse().unwrap()),
            link: toml::from_str("like = 'lte'").unwrap(),
            ..Overrides::default()
        };
        let source = Source { path: Path::new("mine.toml"), text: &text };
        Experiment::parse(&source, overrides).map(|experiment| experiment.trials)
    };
    assert_eq!(trials("trials = 3", 0, None), Ok(Trials::Exactly(3)));
    assert_eq!(trials("trials = 3", 0, Some("9s")), Ok(until(0, 9)));
    assert_eq!(trials("time-limit = '1min'", 0, None), Ok(until(0, 60)));
    assert_eq!(trials("time-limit = '1min'", 7, None), Ok(Trials::Exactly(7)));
    assert!(trials("time-limit = '1min'\ntrials = 3", 0, None).is_err());
    assert!(trials("", 0, Some("0s")).is_err());
}

#[test]
fn every_published_table_has_a_set_number_of_trials() {
    let page = include_str!("../../../../docs/results.md");
    let commands =
        page.lines().filter_map(|line| line.strip_prefix("`fulmar bench ")?.strip_suffix('`'));
    for command in commands.filter(|command| !command.contains("--trials")) {
        let name = command.split(' ').next().unwrap();
        assert!(matches!(builtin(name, "").trials, Trials::Exactly(_)), "{command}");
    }
}

#[test]
fn a_setting_without_effect_gets_a_warning() {
    let warnings = |link| builtin("feed", link).warnings().concat();
    assert_eq!(
        warnings("policer-burst = '9KB'"),
        "On dtac-4g and 2 more, policer-burst does nothing without policer, up-policer or udp-limit."
    );
    assert_eq!(
        warnings("like = 'lte'\nburst = '9ms'\nloss = '0%'"),
        "On lte, burst does nothing without loss."
    );
    // The sweep has losses beside its 0%.
    assert_eq!(warnings("burst = '9ms'\npolicer-burst = '9KB'\nup-policer = '1mbit'"), "");
}

#[test]
fn names_pick_cells_and_contenders() {
    let only = |names: &[&str]| {
        builtin("crowds", "").only(&names.iter().map(ToString::to_string).collect::<Vec<_>>())
    };
    let picked = only(&["POLICER", "4 flows", "8 flows", "fulmar"]).unwrap();
    let numbers: Vec<_> = picked.cells.iter().map(|cell| cell.number).collect();
    assert_eq!((numbers, picked.contenders.len()), (vec![8, 9, 10, 11], 1));
    assert!(only(&["3 flows"]).unwrap_err().to_string().contains("\"32 flows\""));
    assert!(only(&["32 flows", "policer"]).unwrap_err().to_string().contains("none of those"));
}

#[test]
fn either_rival_can_start_first() {
    let Experiment { cells, contenders, .. } = builtin("rival", "");
    let delays = |cell: &Cell| {
        let flows = cell.workload.flows(&contenders[0]);
        flows.iter().map(|flow| flow.delay.as_secs()).collect::<Vec<_>>()
    };
    assert_eq!([&cells[0], &cells[5]].map(delays), [[0, 5], [5, 0]]);
}

#[test]
fn a_swept_rtt_resizes_the_buffer() {
    let buffers: BTreeSet<_> =
        builtin("sequential", "").cells.iter().map(|cell| cell.network.down.buffer).collect();
    assert_eq!(Vec::from_iter(buffers), [50, 209, 834]);
}

#[test]
fn a_mistake_is_named_with_its_file_and_line() {
    let start =
        "version = 1\n[[workload]]\nrequests = { size = '1KB' }\n[[network]]\nlike = 'lte'\n";
    let cases = [
        ("loss = 5", "line 6: \"5\" needs a unit"),
        ("los = '5%'", "line 6: unknown field `los`"),
        (
            "[[workload]]\nbulk = { duration = '9s', beside = ['Cubic'] }",
            "line 7: invalid type: string \"Cubic\", expected a table such as { name = \"Cubic\"",
        ),
        (
            "[[workload]]\nrequests = 3",
            "line 7: invalid type: integer `3`, expected a table such as",
        ),
        ("mtu = 100", "line 4: an mtu of 100"),
        ("[[network]]\nlike = 'LTE'", "1 × 1 KB on lte at 70 ms and 0% comes twice"),
        ("[[contender]]\nname = 'a'\nprotocol = 'h4'", "line 8: \"h4\" is not one of h2, h3, auto"),
        ("[[contender]]\nname = 'a'\nrelay = true\nprotocol = 'h3'", "line 6: a relay has"),
        ("[[contender]]\nname = 'a'\norigin-delay = '10s'", "line 6: an origin-delay of 10 s"),
        ("[[contender]]\nname = 'a'\ncontroller = 'vegas'", "line 6: unknown controller"),
        (
            "[[workload]]\nrequests = { size = '1KB', count = 999999999 }",
            "line 6: 999999999 requests are over",
        ),
        (
            "[[workload]]\non = ['3g']\nbulk = { duration = '1s' }",
            "line 6: this file has no network called",
        ),
    ];
    for (rest, expected) in cases {
        let message = complaint(&format!("{start}{rest}\n"));
        assert!(message.starts_with(&format!("mine.toml: {expected}")), "{message}");
    }
    assert_eq!(
        complaint("\nversion = 2\nnew = 1"),
        "mine.toml: line 2: this fulmar reads version 1, not 2"
    );
}
