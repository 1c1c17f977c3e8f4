use super::goal::{Goal, Wanted};
use super::models::Model;
use super::plan::{Action, Plan};
use super::*;
use crate::policy::gpus::Request;
use crate::policy::tests::parsed;
use clap::ValueEnum;
use std::collections::BTreeMap;

/// A profile's index and a start.
type Spot = (usize, u32);

fn gpu(model: Model) -> Gpu {
    Gpu {
        mode: Some(Mode {
            on: true,
            pending: true,
        }),
        ..model.gpu(0, "GPU-0".into())
    }
}

/// Every placed layout that the rules allow, by trying each set of spots. It shares no code with the solver.
fn brute_force(gpu: &Gpu) -> Vec<Vec<Spot>> {
    let spots = gpu
        .profiles
        .iter()
        .enumerate()
        .flat_map(|(index, it)| it.starts.iter().map(move |start| (index, *start)));
    let mut layouts = vec![Vec::new()];
    for (index, start) in spots {
        let profile = &gpu.profiles[index];
        let has_room = |layout: &&Vec<Spot>| {
            layout.iter().all(|(other, at)| {
                at + gpu.profiles[*other].size <= start || start + profile.size <= *at
            }) && layout.iter().filter(|(other, _)| *other == index).count() < profile.max as usize
        };
        let grown: Vec<_> = layouts
            .iter()
            .filter(has_room)
            .map(|layout| [&layout[..], &[(index, start)]].concat())
            .collect();
        layouts.extend(grown);
    }
    layouts
}

/// Keyed by the sorted profiles.
fn by_multiset(layouts: &[Vec<Spot>]) -> BTreeMap<Vec<usize>, Vec<&Vec<Spot>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    layouts.iter().for_each(|it| {
        groups
            .entry(it.iter().map(|(index, _)| *index).collect())
            .or_default()
            .push(it)
    });
    groups
}

fn requests(gpu: &Gpu, profiles: &[usize]) -> Vec<Request> {
    profiles
        .iter()
        .map(|index| Request::parse(&gpu.profiles[*index].name, "shared").unwrap())
        .collect()
}

fn holding(gpu: &Gpu, layout: &[Spot]) -> Gpu {
    let instance = |(index, start): &Spot| {
        let Profile {
            name, slices, size, ..
        } = gpu.profiles[*index].clone();
        Instance {
            id: *start,
            profile: name,
            start: *start,
            size,
            ours: true,
            parts: vec![Part {
                slices,
                ..Part::default()
            }],
        }
    };
    Gpu {
        instances: layout.iter().map(instance).collect(),
        ..gpu.clone()
    }
}

fn plan(gpu: Gpu, requests: Vec<Request>) -> Plan {
    let place = crate::policy::Place {
        file: "p".into(),
        line: 1,
        key: "mig".into(),
    };
    let goals = [(gpu.id.uuid.clone(), Goal::Instances(requests, place))].into();
    Plan::new(
        &Wanted {
            goals,
            disruptive: false,
        },
        &Observed {
            gpus: vec![gpu],
            ..Observed::default()
        },
    )
}

#[test]
fn the_solver_agrees_with_brute_force_on_every_multiset() {
    for gpu in Model::value_variants().iter().map(|model| gpu(*model)) {
        let layouts = brute_force(&gpu);
        let possible = by_multiset(&layouts);
        // Up to one instance more than any GPU can hold.
        let mut multisets = vec![Vec::new()];
        for index in 0..gpu.profiles.len() {
            let grow = |set: &Vec<usize>| {
                (0..=8 - set.len())
                    .map(|count| [set.clone(), vec![index; count]].concat())
                    .collect::<Vec<_>>()
            };
            multisets = multisets.iter().flat_map(grow).collect();
        }
        for multiset in &multisets {
            let mut requests = requests(&gpu, multiset);
            let solved = layout::solve(&gpu, &requests, true);
            assert_eq!(
                solved.is_ok(),
                possible.contains_key(multiset),
                "{requests:?}"
            );
            let Ok(solved) = solved else { continue };
            let index = |name: &str| gpu.profiles.iter().position(|it| it.name == name).unwrap();
            let mut spots: Vec<Spot> = solved
                .iter()
                .map(|it| (index(&it.profile), it.start))
                .collect();
            spots.sort();
            assert!(possible[multiset].contains(&&spots), "{spots:?}");
            requests.reverse();
            assert_eq!(layout::solve(&gpu, &requests, true), Ok(solved));
        }
        println!(
            "{}: {} of {} multisets fit",
            gpu.id.name,
            possible.len(),
            multisets.len()
        );
    }
}

#[test]
fn every_change_destroys_the_fewest_instances_possible() {
    // The other four models have the A100's shapes under other names.
    let shapes = |model: Model| {
        model
            .profiles()
            .into_iter()
            .map(|it| (it.slices, it.max, it.size, it.starts))
            .collect::<Vec<_>>()
    };
    assert!(
        Model::value_variants()[2..]
            .iter()
            .all(|model| shapes(*model) == shapes(Model::A100Small))
    );
    for gpu in [Model::A30, Model::A100Small].map(gpu) {
        let layouts = brute_force(&gpu);
        let targets = by_multiset(&layouts);
        let mut destroyed = 0;
        let mut wiped = 0;
        for (before, (profiles, placings)) in layouts
            .iter()
            .flat_map(|before| targets.iter().map(move |it| (before, it)))
        {
            let fewest = placings
                .iter()
                .map(|after| before.iter().filter(|spot| !after.contains(spot)).count())
                .min();
            let plan = plan(holding(&gpu, before), requests(&gpu, profiles));
            let count = plan
                .steps(false)
                .filter(|step| matches!(step.action, Action::Destroy { .. }))
                .count();
            assert_eq!(Some(count), fewest, "{before:?} to {profiles:?}");
            destroyed += count;
            wiped += if placings.contains(&before) {
                0
            } else {
                before.len()
            };
        }
        let pairs = layouts.len() * targets.len();
        println!(
            "{}: {pairs} pairs; {destroyed} instances destroyed, and {wiped} by wiping",
            gpu.id.name
        );
    }
}

#[test]
fn one_busy_instance_outweighs_any_number_of_idle_ones() {
    // A 3g can take either half. The busy 1g is alone in its half, and three idle ones are in the other.
    let mut gpu = holding(&gpu(Model::H100), &[(0, 0), (0, 1), (0, 2), (0, 5)]);
    gpu.processes.push(Process {
        pid: 7,
        name: None,
        memory: None,
        instance: Some(5),
        part: Some(0),
        mps_client: false,
    });
    let plan = plan(gpu.clone(), requests(&gpu, &[0, 0, 0, 4]));
    assert!(plan.refusals.is_empty());
    assert_eq!(
        plan.courses[0]
            .layout
            .iter()
            .filter_map(|placed| placed.kept)
            .collect::<Vec<_>>(),
        [5]
    );
}

#[test]
fn a_layout_that_cannot_fit_says_why() {
    let gpu = gpu(Model::H100);
    for (profiles, why) in [
        (&[5, 3, 3][..], "8 compute slices"),
        (&[4, 4, 0], "9 memory slices"),
        (&[1, 1], "2 of 1g.10gb+me, and the GPU allows 1"),
    ] {
        assert!(
            layout::solve(&gpu, &requests(&gpu, profiles), true)
                .unwrap_err()
                .cause
                .contains(why),
            "{why}"
        );
    }
    let mut narrow = gpu.clone();
    narrow.profiles[4].starts = vec![0];
    assert!(
        layout::solve(&narrow, &requests(&gpu, &[4, 5]), true)
            .unwrap_err()
            .cause
            .contains("would overlap")
    );
}

#[test]
fn by_weight_is_close_and_leaves_no_class_out() {
    let divide = |model, weights: &[u64]| {
        let classes: Vec<_> = weights
            .iter()
            .enumerate()
            .map(|(index, weight)| (index.to_string(), *weight))
            .collect();
        by_weight::requests(&gpu(model), &classes).map(|mut requests| {
            requests.sort_by_key(|request| (request.class.clone(), request.slices));
            listed(
                requests
                    .iter()
                    .map(|request| format!("{}={}", request.class, request.profile)),
            )
        })
    };
    assert_eq!(
        divide(Model::H100, &[100, 10]).unwrap(),
        "0=2g.20gb, 0=4g.40gb, 1=1g.20gb"
    );
    assert_eq!(
        divide(Model::H100, &[1, 1]).unwrap(),
        "0=4g.40gb, 1=3g.40gb"
    );
    assert_eq!(
        divide(Model::H100, &[2, 2, 3]).unwrap(),
        "0=2g.20gb, 1=2g.20gb, 2=3g.40gb"
    );
    assert_eq!(divide(Model::H100, &[1]).unwrap(), "0=7g.80gb");
    assert_eq!(
        divide(Model::A30, &[1, 1, 10_000]).unwrap(),
        "0=1g.6gb, 1=1g.6gb, 2=2g.12gb"
    );
    assert_eq!(
        divide(Model::H100, &[1; 7]).unwrap().matches("=1g").count(),
        7
    );
    assert!(
        divide(Model::A30, &[1; 5])
            .unwrap_err()
            .cause
            .contains("too few for 5 classes")
    );
}

#[test]
fn gpu_entries_are_checked_offline() {
    let with = |entries: &str| {
        parsed(&format!(
            "version = 1\ndefault_class = 'a'\nclass.a.weight = 1\nclass.b.weight = 1\n[[gpu]]\n{entries}"
        ))
    };
    for (entries, words) in [
        (
            "devices = [0, 1]\n[[gpu]]\ndevices = [1]",
            "p.toml:7: gpu: the entry at line 6 already claims GPU 1",
        ),
        ("[[gpu]]\nmodel = 'H100'", "already claims"),
        (
            "model = 'A100'\n[[gpu]]\nmodel = 'a100 40gb'",
            "already claims",
        ),
        ("reserve = 'c'", "there is no class \"c\""),
        ("mig = { sharde = [] }", "did you mean `shared`?"),
        (
            "reserve = 'a'\nmig = { b = ['1g.5gb'] }",
            "keeps this class off",
        ),
        ("mig = true", "write false, \"by-weight\""),
        ("mig = { a = ['3g'] }", "not a MIG profile"),
        ("mig = { a = ['3c.4g.20gb'] }", "use one of 1c, 2c, 4c"),
        ("mig = { a = ['7g.40gb', '7g.40gb'] }", "14 compute slices"),
        ("devices = []", "has 0 items"),
        ("devices = 0", "\"all\", or a list"),
        ("devices = ['MIG-1234']", "is not a GPU"),
    ] {
        let message = with(entries).unwrap_err().to_string();
        assert!(message.contains(words), "{entries}: {message}");
    }
    for entries in [
        "model = 'A10'\n[[gpu]]\nmodel = 'A100'",
        "exclude = [0]\n[[gpu]]\ndevices = [0]",
    ] {
        assert!(with(entries).is_ok(), "{entries}");
    }
    let respelt = with("devices = ['1', 0]\nmig = { b = ['MIG 3C.3G.20GB'], a = ['1g.5gb+ME'] }");
    assert_eq!(
        respelt.unwrap(),
        with("devices = [0, 1]\nmig = { a = ['1g.5gb+me'], b = ['3g.20gb'] }").unwrap()
    );
}
