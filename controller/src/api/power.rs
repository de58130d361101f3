//! Starting, stopping and rebooting a VM.

use std::time::{Duration, Instant};

use slipway_drivers::{Driver, Unsupported};
use slipway_messages::{
    Problem,
    query::Error,
    values::{Name, NodeName},
};
use slipway_model::{
    api::machines::{Reboot, Start, Stop, Switched},
    infrastructure::{Found, Infrastructure, Power},
    records::{Cluster, Member, Vm},
};
use slipway_planner::{EtcdView, Order, Switch};

use super::{
    Api, Failure, Handle,
    machines::{driver_failed, infrastructure_of, locate},
    not_now,
    orders::Ordering,
};
use crate::{errors::problem_of, fleet};

/// With a look at etcd, these come to less than the minute that a command line waits.
const HOLD_PATIENCE: Duration = Duration::from_secs(10);
const LOOK_PATIENCE: Duration = Duration::from_secs(15);
const SWITCH_PATIENCE: Duration = Duration::from_secs(20);

/// What the three verbs have in common.
struct Switching {
    cluster: Option<Name>,
    machine: NodeName,
    switch: Switch,
    hard: bool,
    force: bool,
}

impl Handle for Start {
    async fn handle(self, api: &Api, user: &Name) -> Result<Switched, Failure> {
        let Self { cluster, machine, force } = self;
        Switching { cluster, machine, switch: Switch::Start, hard: false, force }.carry_out(api, user).await
    }
}

impl Handle for Stop {
    async fn handle(self, api: &Api, user: &Name) -> Result<Switched, Failure> {
        let Self { cluster, machine, hard, force } = self;
        Switching { cluster, machine, switch: Switch::Stop, hard, force }.carry_out(api, user).await
    }
}

impl Handle for Reboot {
    async fn handle(self, api: &Api, user: &Name) -> Result<Switched, Failure> {
        let Self { cluster, machine, force } = self;
        Switching { cluster, machine, switch: Switch::Reboot, hard: false, force }.carry_out(api, user).await
    }
}

impl Switching {
    async fn carry_out(self, api: &Api, user: &Name) -> Result<Switched, Failure> {
        let Self { switch, hard, force, .. } = self;
        let (cluster, name) = locate(api, self.cluster.as_ref(), &self.machine)?;
        let (infrastructure, vm) = (infrastructure_of(&cluster)?, &cluster.provisioned.machines[&name]);
        let order = |force, etcd| Order::Power { machine: name.clone(), switch, force, etcd };
        // What is out of the question is refused before the planner's jobs are held up.
        let trial = Ordering { dry_run: true, ..Ordering::new(&cluster.name, user) };
        trial.give(api, order(true, EtcdView::default())).await?;

        let hold = hold(api, &cluster, &name).await?;
        // From here on the VM cannot be deleted, so its name cannot pass to another.
        locate(api, Some(&cluster.name), &vm.order.name().parse().map_err(anyhow::Error::msg)?)?;
        let found = look(api, infrastructure, vm).await?;
        let is_done = is_done(&name, vm, switch, found.as_ref()).map_err(not_now)?;
        // Nothing more goes down with a VM that is off, and nothing comes up with one that runs.
        let force = force || is_done;
        let is_control_plane = cluster.members.get(&name).is_some_and(Member::is_control_plane);
        let etcd = match is_control_plane && !force && switch != Switch::Start {
            true => fleet::etcd::look(&api.fleet, &cluster).await,
            false => EtcdView::default(),
        };
        Ordering::new(&cluster.name, user).give(api, order(force, etcd)).await?;

        let switched = Switched { cluster: cluster.name.clone(), machine: name.clone(), vm: vm.order.name() };
        api.store.lease.ensure_held()?;
        let machine = vm.order.clone();
        let work = move |driver: &dyn Driver| {
            // For as long as the call lasts, even if nobody waits for it any more.
            let _hold = hold;
            // Even if it looks done: a VM that runs may be paused, and one that is off may start with its host.
            let called = match switch {
                Switch::Start => driver.start(&machine),
                Switch::Stop => driver.stop(&machine, hard),
                Switch::Reboot => driver.reboot(&machine),
            };
            called.or_else(|error| if is_done && error.is::<Unsupported>() { Ok(()) } else { Err(error) })
        };
        let why = match tokio::time::timeout(SWITCH_PATIENCE, api.clusters.drivers.call(infrastructure, work)).await {
            Ok(Ok(())) => return Ok(switched),
            Ok(Err(error)) => problem_of(&error),
            Err(_) => {
                let why = Problem::new("the driver is still at it").help("`slipway machine list` shows how it ends");
                return Err(Failure(Error::new(504, why)));
            }
        };
        Err(driver_failed(match switch {
            // A call that fails may have taken effect.
            Switch::Stop => why.or_help(format!("it counts as stopped until `slipway machine start {name}`")),
            Switch::Start | Switch::Reboot => why,
        }))
    }
}

/// It does not queue with the viewers' questions, which a dead host may all be holding up.
async fn look(api: &Api, infrastructure: &Infrastructure, vm: &Vm) -> Result<Option<Found>, Failure> {
    let machine = vm.order.clone();
    let finding = api.clusters.drivers.call(infrastructure, move |driver| driver.find(&machine));
    let answer =
        tokio::time::timeout(LOOK_PATIENCE, finding).await.map_err(|_| driver_failed("the driver does not answer"))?;
    answer.map_err(|error| driver_failed(problem_of(&error)))
}

async fn hold(api: &Api, cluster: &Cluster, name: &NodeName) -> Result<impl Send + use<>, Failure> {
    let began = Instant::now();
    while began.elapsed() < HOLD_PATIENCE {
        if let Some(hold) = api.clusters.hold_machine(cluster, name) {
            return Ok(hold);
        }
        // The planner may ask for its next job in its very next pass.
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Err(not_now(Problem::new(format!("the driver is busy with {name}")).help("try again in a moment")))
}

/// Whether it is as it is to be already. Refuses what the VM is in no state for.
fn is_done(name: &NodeName, vm: &Vm, switch: Switch, found: Option<&Found>) -> Result<bool, Problem> {
    let found = found.ok_or_else(|| format!("the platform has no VM {}", vm.order.name()))?;
    let lost = vm.found.iter().flat_map(|made| &made.attached).find(|path| !found.attached.contains(path));
    match (switch, found.power, lost) {
        (Switch::Start, Power::Running, _) | (Switch::Stop, Power::Stopped, _) => Ok(true),
        (Switch::Start | Switch::Reboot, _, Some(path)) => {
            Err(Problem::new(format!("{name} no longer has its persistent disk for {path}")).help("attach it again"))
        }
        (Switch::Reboot, Power::Stopped, _) => {
            Err(Problem::new(format!("{name} is off")).help(format!("`slipway machine start {name}`")))
        }
        (Switch::Reboot, Power::Changing, _) => {
            Err(Problem::new(format!("the power of {name} is changing")).help("try again in a moment"))
        }
        _ => Ok(false),
    }
}
