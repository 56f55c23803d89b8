//! How the cost of a sync follows the size of the store, its age, and the number of clients.

use dagsync::Push;
use dagsync::disk::DiskStore;

use crate::common::dags::{Tree, chain, leaf};
use crate::common::{name, pair};
use crate::measure::{Sample, median, middle, same_stores};
use crate::world::succeeds;
use crate::{Options, workloads};

pub(crate) fn run(options: &Options) {
    println!("\n| job | from | to | seconds | growth | peak MiB |\n|---|--:|--:|--:|--:|--:|");
    if options.wants("blocks") {
        let depths = [1_000_000, 10_000_000].map(|leaves| options.sized(leaves).ilog10());
        let [(cold, edit), (cold_10, edit_10)] = depths.map(|depth| blocks(depth, options));
        let counts = depths.map(|depth| 10usize.pow(depth + 1) / 9 + 1);
        print("cold pull, by blocks", counts, [cold, cold_10]);
        print("one edit, by blocks", counts, [edit, edit_10]);
    }
    if options.wants("commits") {
        let counts = [1, options.sized(10_000)];
        print("open and pull nothing, by commits", counts, counts.map(|n| commits(n, options)));
    }
    if options.wants("clients") {
        print("time for each pull, by clients at once", [1, 64], clients(options));
    }
}

fn print(job: &str, [from, to]: [usize; 2], [a, b]: [Sample; 2]) {
    let (growth, peak) = (b.seconds / a.seconds, b.peak_kib >> 10);
    println!(
        "| {job} | {from} | {to} | {:.4} → {:.4} | {growth:.2}× | {peak} |",
        a.seconds, b.seconds
    );
}

/// Short commands are run more often, to steady their median.
fn often(runs: usize) -> usize {
    runs * 7
}

fn blocks(depth: u32, options: &Options) -> (Sample, Sample) {
    let (world, runs) = (options.world(), options.runs);
    let mut tree =
        Tree::new(&world.memory, 10, depth, |i| leaf(&world.memory, format!("{i:0100}")));
    world.write_car("main.car", world.memory.commit(&name("main"), tree.root()));
    world.ok("source import main.car");
    let server = world.serve("source serve --listen 0");
    let pull = world.command(&format!("copy pull {}", server.address));
    let cold = median(&world, runs, "rm -rf copy", &pull, &same_stores("source", "copy"));

    let source = DiskStore::open(world.path("source")).unwrap();
    let mut edits = Vec::new();
    for i in 0..often(runs) {
        let root = tree.edit(
            &world.memory,
            i * 7919 % 10usize.pow(depth),
            leaf(&world.memory, format!("edit {i}")),
        );
        world.memory.commit(&name("main"), root);
        pair::push(Push::all(), &world.memory, &source).client.report();
        edits.push(median(
            &world,
            1,
            ":",
            &pull,
            "test \"$(dagsync --store source refs)\" = \"$(dagsync --store copy refs)\"",
        ));
    }
    (cold, middle(edits))
}

fn commits(count: usize, options: &Options) -> Sample {
    let (world, runs) = (options.world(), options.runs);
    let stores = ["source", "copy"]
        .map(|store| DiskStore::open_or_create(world.path(store), Default::default()).unwrap());
    for i in 0..count {
        chain(&world.memory, &name("main"), &i.to_string(), 1);
        stores
            .iter()
            .for_each(|store| _ = pair::push(Push::all(), &world.memory, store).client.report());
    }
    succeeds(&mut world.shell(&same_stores("source", "copy")));
    median(&world, often(runs), ":", &world.command("copy pull source"), ":")
}

fn clients(options: &Options) -> [Sample; 2] {
    let (world, runs) = (options.world(), options.runs);
    workloads::small(&world.path("files"), options.sized(20_000));
    world.ok("source snapshot files --name main");
    let server = world.serve("source serve --listen 0");
    [1, 64].map(|clients| {
        let pulls = format!(
            "seq {clients} | xargs -P {clients} -I% dagsync --store copy% pull {}",
            server.address
        );
        let check =
            format!("for i in $(seq {clients}); do {}; done", same_stores("source", "copy$i"));
        let sample = median(&world, runs, "rm -rf copy*", &world.shell(&pulls), &check);
        Sample { seconds: sample.seconds / f64::from(clients), ..sample }
    })
}
