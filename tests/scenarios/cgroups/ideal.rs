//! Random trees of cgroups and tenants, against the shares that their weights call for.

use std::ops::Range;

use fastrand::Rng;
use scx_tests::prelude::*;

use super::cpus_used;
use super::shares::ONCE_PER_CGROUP;
use super::tenants::Tenant;
use crate::policies::MODES;

pub fn scenarios() -> Vec<Scenario> {
    let mut all = Vec::new();
    for (cpus, seeds) in [(1, 0..6), (4, 6..12), (16, 12..15)] {
        all.extend(MODES.map(|(mode, policy, args)| {
            let seeds = seeds.clone();
            let body = move |g: &mut Guest| seeds.clone().try_for_each(|seed| compare(g, seed));
            Scenario::full(format!("ideal_on_{cpus}_{mode}"), body)
                .on(Machine::cpus(cpus))
                .kernels(&["6.18"])
                .under(policy, args)
        }));
    }
    all
}

/// A cgroup, listed after its parent.
#[derive(Debug)]
struct Node {
    parent: Option<usize>,
    weight: u32,
    /// Of a leaf, with its CPUs.
    tenant: Option<(Tenant, Range<usize>)>,
}

fn draw_tenant(rng: &mut Rng, cpus: usize) -> (Tenant, Range<usize>) {
    let set = match rng.u8(..5) {
        0 if cpus > 1 => 0..cpus / 2,
        1 if cpus > 1 => cpus - cpus / 4..cpus,
        _ => 0..cpus,
    };
    // Those that sleep have threads enough to use any share, so that the ideal is known.
    let plenty = set.len() * rng.usize(3..6);
    let tenant = match rng.u8(..7) {
        0 => Tenant::Ring(4 * plenty, plenty),
        1 => Tenant::Barrier(2 * plenty),
        2 => Tenant::Sleepers(2 * plenty),
        3 => Tenant::Heirs(plenty, Duration::ZERO),
        4 => Tenant::Hogs(plenty),
        _ => Tenant::Hogs(rng.usize(1..=set.len())),
    };
    (tenant, set)
}

fn draw_children(
    rng: &mut Rng,
    tree: &mut Vec<Node>,
    parent: Option<usize>,
    depth: u32,
    cpus: usize,
) {
    for _ in 0..rng.usize(2..=3) {
        let is_leaf = depth == 3 || tree.len() > 6 || rng.u8(..3) > 0;
        tree.push(Node {
            parent,
            weight: rng.choice([10, 25, 50, 100, 100, 200, 400]).unwrap_or(100),
            tenant: is_leaf.then(|| draw_tenant(rng, cpus)),
        });
        if !is_leaf {
            draw_children(rng, tree, Some(tree.len() - 1), depth + 1, cpus);
        }
    }
}

/// The CPUs that each cgroup is due: they are poured in drop by drop, each into the sibling that
/// has least for its weight and can still use more.
fn ideal(tree: &[Node], cpus: usize) -> Vec<f64> {
    const DROPS: usize = 500;
    let mut drops = vec![0; tree.len()];
    let leaves = || {
        tree.iter()
            .enumerate()
            .filter_map(|(i, node)| Some((i, node.tenant.as_ref()?)))
    };
    loop {
        let has_room = |set: &Range<usize>| {
            let inside =
                leaves().filter(|(_, (_, own))| set.start <= own.start && own.end <= set.end);
            inside.map(|(i, _)| drops[i]).sum::<usize>() < set.len() * DROPS
        };
        let mut thirsty = vec![false; tree.len()];
        for (i, (tenant, set)) in leaves() {
            let wants = !matches!(tenant, Tenant::Hogs(count) if drops[i] >= count * DROPS);
            if wants && has_room(set) && has_room(&(0..cpus)) {
                std::iter::successors(Some(i), |&i| tree[i].parent).for_each(|i| thirsty[i] = true);
            }
        }
        let neediest = |parent: Option<usize>| {
            let children = (0..tree.len()).filter(|&i| thirsty[i] && tree[i].parent == parent);
            children.min_by_key(|&i| drops[i] * 100_000 / tree[i].weight as usize)
        };
        let path = Vec::from_iter(std::iter::successors(neediest(None), |&i| {
            neediest(Some(i))
        }));
        if path.is_empty() {
            return drops
                .iter()
                .map(|&count| count as f64 / DROPS as f64)
                .collect();
        }
        path.into_iter().for_each(|i| drops[i] += 1);
    }
}

/// Whether the weights call for `due` and nothing else.
fn is_unambiguous(tree: &[Node], due: &[f64], cpus: usize) -> bool {
    let leaves = || (0..tree.len()).filter_map(|i| Some((i, tree[i].tenant.as_ref()?)));
    leaves().all(|(i, (tenant, set))| {
        let neighbours = || {
            leaves()
                .filter(|(_, (_, other))| other == set)
                .map(|(j, _)| j)
        };
        let is_full = neighbours().map(|j| due[j]).sum::<f64>() > set.len() as f64 - 0.01;
        // Where cousins fill a cpuset, the weights of one level can hold only at another's expense.
        let cousins_clash =
            set.len() < cpus && is_full && neighbours().any(|j| tree[j].parent != tree[i].parent);
        // Nobody knows how much of its CPUs a tenant that sleeps could use, beyond that it is most.
        !cousins_clash && (matches!(tenant, Tenant::Hogs(_)) || due[i] <= 0.8 * set.len() as f64)
    })
}

fn compare(g: &mut Guest, seed: u64) -> Result<()> {
    g.scheduler()?.run(&ONCE_PER_CGROUP)?;
    let (mut rng, cpus) = (Rng::with_seed(seed), g.cpus());
    let (tree, due) = loop {
        let mut tree = Vec::new();
        draw_children(&mut rng, &mut tree, None, 1, cpus);
        let due = ideal(&tree, cpus);
        if is_unambiguous(&tree, &due, cpus) {
            break (tree, due);
        }
    };

    let (mut groups, mut tasks) = (Vec::<Cgroup>::new(), Vec::new());
    for (index, node) in tree.iter().enumerate() {
        let name = format!("node{index}");
        let group = node
            .parent
            .map_or_else(|| Cgroup::new(&name), |i| groups[i].child(&name))?;
        group.set_weight(node.weight)?;
        if let Some((tenant, set)) = &node.tenant {
            group.set_cpuset(&format!("{}-{}", set.start, set.end - 1))?;
            tasks.push(tenant.start(task().cgroup(&group))?);
        }
        groups.push(group);
    }
    sleep(secs(1));
    let window = Window::open(&[])?;
    let used = cpus_used(&Vec::from_iter(&groups), secs(2))?;
    let idle = window.close()?.idle_pct();
    let free_hogs = |node: &Node| match &node.tenant {
        Some((Tenant::Hogs(count), set)) if set.len() == cpus => *count,
        _ => 0,
    };
    // With that many, a CPU can idle only while one of them is held.
    if tree.iter().map(free_hogs).sum::<usize>() >= cpus {
        g.expect("idle, %", idle).at_most(2.0);
    }
    // Kernel threads of the root clear up after tenants that exit, and no weight covers that.
    // Nor is part of a switch billed, and 16 CPUs on one clock are slow to switch.
    let tops = (0..tree.len()).filter(|&i| tree[i].parent.is_none());
    let left = (tops.map(|i| used[i]).sum::<f64>() / cpus as f64 + idle / 100.0).min(1.0);
    g.expect("used outside the tree, %", 100.0 * (1.0 - left))
        .at_most(if cpus > 4 { 10.0 } else { 4.0 });
    // A tenant that sleeps may leave CPUs idle that nobody else may use. That is no loss of share.
    let error = |i: usize| {
        let shortfall = 100.0 * (left * due[i] - used[i]) / cpus as f64;
        match tree[i].tenant {
            Some((Tenant::Hogs(_), _)) | None => shortfall.abs(),
            Some(_) => (shortfall - idle).max(-shortfall),
        }
    };
    let worst = (0..tree.len()).map(error).fold(0.0, f64::max);
    if worst > 2.0 {
        for (index, node) in tree.iter().enumerate() {
            println!(
                "{index}: {node:?} used {:.2} of {:.2}",
                used[index], due[index]
            );
        }
    }
    g.expect(
        &format!("seed {seed}: the worst of {} cgroups, points", tree.len()),
        worst,
    )
    .at_most(2.0);
    drop(tasks);
    Ok(())
}
