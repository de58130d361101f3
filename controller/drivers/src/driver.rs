//! What every driver does.

use anyhow::Result;
use slipway_messages::values::Secret;
use slipway_model::infrastructure::{
    Balancer, Found, Inventory, Machine, Owner, Resource, Stock, Vpc, Zone, ZoneNetwork,
};

/// The error of a driver that has no such verb, so that it is of no use to try again.
#[derive(Debug)]
pub struct Unsupported(pub String);

impl std::fmt::Display for Unsupported {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unsupported {}

/// The context of an error by which the platform refuses the credentials. To try them again may lock the account.
#[derive(Debug)]
pub struct Denied;

impl std::fmt::Display for Denied {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("the credentials are refused")
    }
}

/// Each call blocks, for minutes if need be. It may be cut off at any point and made again by another process, so it
/// first looks at what is there. To remove what is gone already is success. An error never holds a secret.
pub trait Driver: Send + Sync {
    /// For a platform that counts failed logins. The controller makes this call first, and one at a time.
    fn log_in(&self) -> Result<()> {
        Ok(())
    }

    /// None only if the infrastructure says that there is no VM of [`Machine::name`]. Two are an error.
    fn find(&self, machine: &Machine) -> Result<Option<Found>>;

    /// Makes whatever the VM still lacks, attaches the slot's persistent disks, making those that do not exist, and
    /// starts it. Its first boot runs the shell line `join`. A disk that another VM holds is an error.
    fn create(&self, machine: &Machine, join: &Secret) -> Result<()>;

    /// Asks it to shut down, and does not wait. With `force`, cuts the power.
    fn stop(&self, machine: &Machine, force: bool) -> Result<()>;

    /// Starts a stopped VM, and need not wait. One that runs is success, and one that is gone an error.
    fn start(&self, machine: &Machine) -> Result<()>;

    /// Asks a running VM to restart, and does not wait.
    fn reboot(&self, machine: &Machine) -> Result<()>;

    /// It changes nothing.
    fn inventory(&self) -> Result<Inventory> {
        Ok(Inventory::default())
    }

    /// Takes the persistent disks off a stopped VM.
    fn detach(&self, machine: &Machine) -> Result<()>;

    /// Deletes a stopped VM and all else that `create` made for it, even if there is no VM. It never deletes a
    /// persistent disk, and fails while one is attached.
    fn delete(&self, machine: &Machine) -> Result<()>;

    /// Deletes the persistent disks of this machine's slot. It fails while one is attached.
    fn delete_disks(&self, machine: &Machine) -> Result<()>;

    /// Makes the control plane's load balancer, if the settings ask for one, and gives it exactly these backends.
    fn balance(&self, _: &Balancer) -> Result<()> {
        Ok(())
    }

    /// Deletes what was made for the cluster as a whole, once its machines are gone.
    fn clear(&self, _: &Owner) -> Result<()> {
        Ok(())
    }

    /// None where the infrastructure knows nothing of address ranges.
    fn vpc(&self) -> Result<Option<Vpc>>;

    /// One for each flavour, or none at all where stock cannot be asked for. An unknown zone is an error.
    fn stock(&self, zone: &str, flavors: &[String]) -> Result<Vec<Stock>>;

    /// Makes the zone's network like that of `others`. A subnet with the very range, in that zone, is adopted.
    fn open_zone(&self, owner: &Owner, zone: &Zone, others: &[Zone]) -> Result<ZoneNetwork>;

    /// Deletes what `open_zone` made for this owner, and gives what it has kept because that is still in use.
    fn close_zone(&self, owner: &Owner, zone: &Zone) -> Result<Vec<Resource>>;
}
