//! Bundles that have been imported.

use slipway_messages::{Problem, values::Name};
use slipway_model::api::bundles::{Import, List, Listed, Remove, Removed, Summary};
use tokio::task::block_in_place;

use super::{Api, Failure, Handle, bad_request, not_found, not_now};
use crate::{bundle_usage, paging::page};

impl Handle for Import {
    async fn handle(self, api: &Api, _: &Name) -> Result<Summary, Failure> {
        if !self.bundle.is_readable() {
            return Err(bad_request("the bundle needs a newer controller"));
        }
        // No file is swept away between this look and the record.
        let _alone = api.store.lock_fleet().await?;
        if let Some(sum) = self.bundle.files().into_iter().find(|sum| std::fs::File::open(api.blobs.path(sum)).is_err())
        {
            let help = "run `slipway bundle import` on the controller's machine, as its user";
            return Err(not_now(
                Problem::new(format!("the controller cannot read {}", api.blobs.path(sum).display())).help(help),
            ));
        }
        let summary = Summary::of(&self.bundle);
        api.store.bundles.put(&self.bundle.name(), self.bundle).await?;
        Ok(summary)
    }
}

impl Handle for List {
    async fn handle(self, api: &Api, _: &Name) -> Result<Listed, Failure> {
        let all = api.store.bundles.all().into_values().map(|bundle| Summary::of(&bundle));
        let (bundles, next) = page(all, self.after.as_ref(), |summary| &summary.name);
        Ok(Listed { bundles, next })
    }
}

impl Handle for Remove {
    async fn handle(self, api: &Api, _: &Name) -> Result<Removed, Failure> {
        let (store, name) = (&api.store, self.bundle);
        let unknown =
            || not_found(Problem::new(format!("there is no bundle {name}")).help("see `slipway bundle list`"));
        let bundle = store.bundles.get(&name).ok_or_else(unknown)?;
        let user = block_in_place(|| bundle_usage::user_of(store, &bundle));
        // An assignment comes to name it only through a cluster that has it, so that is all that can have changed.
        let _alone = store.lock_fleet().await?;
        if let Some(cluster) = user.or_else(|| bundle_usage::pinner_of(store, &bundle)) {
            return Err(not_now(
                Problem::new(format!("the cluster {cluster} installs from {name}"))
                    .help("upgrade or delete that first, and let its rollout end"),
            ));
        }
        store.bundles.remove(&name).await?;
        let used = bundle_usage::files_in_use(store);
        let own = bundle.files().into_iter().filter(|sum| !used.contains(sum));
        let freed_bytes = own.map(|sum| api.blobs.remove(sum)).sum::<anyhow::Result<u64>>()?;
        Ok(Removed { name, freed_bytes })
    }
}
