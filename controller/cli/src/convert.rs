//! `slipway convert`.

use anyhow::Result;
use clap::Args;
use slipway_cluster_api::{Address, Options};
use slipway_messages::values::Version;

use crate::{
    Session,
    apply::File,
    bad_input,
    output::{Output, remark, write_out},
};

#[derive(Args)]
pub struct Convert {
    #[command(flatten)]
    file: File,
    /// A load balancer or DNS name of yours that leads to the control planes, for a file that names none
    #[arg(long, value_name = "HOST[:PORT]")]
    endpoint: Option<Address>,
    /// The release to run, in the place of what kubeadm's configuration says
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<Version>,
}

impl Convert {
    pub fn run(self, session: &Session) -> Result<()> {
        let file = self
            .file
            .cluster_with(&Options { endpoint: self.endpoint, kubernetes_version: self.kubernetes_version })?;
        let conversion = file.conversion().ok_or_else(|| bad_input("this is a native manifest already"))?;
        for variable in conversion.variables() {
            remark(&format!("note: not printed: set {} to {}", variable.name, variable.about));
        }
        match session.output {
            Output::Json => session.output.print(&conversion.json(), String::new),
            Output::Text => write_out(&conversion.yaml()),
        }
    }
}
