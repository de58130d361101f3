//! Shows that the simulation can fail. Each fault misleads the planner, or changes what it has decided, as a broken rule
//! would; and some history must then break the rule that it is meant to.

use slipway_model::records::RepairStep;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    EveryMemberLooksHealthy,
    EveryControlPlaneFounds,
    ResetWithEachEdit,
    OneMoreUnavailable,
    SecretsAreNotRewritten,
    SnapshotIsNotTaken,
    RestoreIsNeverOver,
    VolumesAreHidden,
    CordonsStay,
    BackupIsTrusted,
    KubeletsKeepTheirCertificates,
    CutOffLooksOff,
    FenceIsSkipped,
}

const CAUGHT_AS: [(Fault, &str); 13] = [
    (Fault::FenceIsSkipped, "is given up while it runs"),
    (Fault::CutOffLooksOff, "a disk is on two running machines"),
    (Fault::EveryMemberLooksHealthy, "etcd has lost its quorum"),
    (Fault::EveryControlPlaneFounds, "init runs a second time"),
    (Fault::ResetWithEachEdit, "is reset with no tombstone"),
    (Fault::OneMoreUnavailable, "too many nodes of a pool are down"),
    (Fault::SecretsAreNotRewritten, "cannot read a Secret"),
    (Fault::SnapshotIsNotTaken, "is upgraded with no snapshot"),
    (Fault::RestoreIsNeverOver, "a restore that has failed is carried out"),
    (Fault::VolumesAreHidden, "a volume is lost that nobody gave up"),
    (Fault::CordonsStay, "no convergence"),
    (Fault::BackupIsTrusted, "an order comes back with a backup"),
    (Fault::KubeletsKeepTheirCertificates, "a CA is not trusted"),
];

impl History {
    pub(super) fn with_planted_fence(&self, action: Action) -> Action {
        let is_fencing = self.world.cluster().repair.as_ref().is_some_and(|repair| repair.step == RepairStep::Fence);
        match action {
            Action::Drive(Job::Stop { name, .. }) if is_fencing && self.planted == Some(Fault::FenceIsSkipped) => {
                Action::Revoke(name)
            }
            other => other,
        }
    }

    /// What is carried out in the place of this action.
    pub(super) fn with_planted_fault(&mut self, mut action: Action) -> Option<Action> {
        match (self.planted, &mut action) {
            (Some(Fault::ResetWithEachEdit), Action::Assign(node, next)) if next.stage.joined && next.revision > 1 => {
                let id = format!("reset-{node}").parse().unwrap();
                next.assignment.commands.insert(0, KubeadmReset { id, cluster: Uuid::max() }.into());
            }
            (
                Some(Fault::SecretsAreNotRewritten),
                Action::Record(Change::Rotate(phase @ Some(Rotation::Rewriting))),
            ) => {
                *phase = Some(Rotation::Retiring);
            }
            (Some(Fault::RestoreIsNeverOver), Action::Record(Change::Cancel { work: Work::Restore { token }, .. })) => {
                self.truth.failed_restores.insert(*token);
                return None;
            }
            (
                Some(Fault::KubeletsKeepTheirCertificates),
                Action::Record(Change::RotateCa(phase @ Some(CaRotation::Reissuing))),
            ) => {
                *phase = Some(CaRotation::Retiring);
            }
            (Some(Fault::CordonsStay), Action::Uncordon(_)) => return None,
            _ => {}
        }
        Some(action)
    }
}

#[test]
#[ignore = "long"]
fn each_planted_fault_is_caught() {
    for (fault, words) in CAUGHT_AS {
        let is_caught = |seed| {
            let failure = std::panic::catch_unwind(|| live(seed, Some(fault))).err();
            failure.is_some_and(|panic| {
                let said = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                said.is_some_and(|said| said.contains(words))
            })
        };
        assert!((0..SEEDS).any(is_caught), "with {fault:?}, no history has said: {words}");
    }
}
