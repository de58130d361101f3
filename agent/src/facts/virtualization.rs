//! Whether KVM is usable here, and if not, what would make it so.

use slipway_messages::facts::{Known, KvmDevice, Verdict, Virtualization};

use super::fields;
use crate::host::Host;

/// What hypervisors write into DMI's vendor or product. Only they are conclusive: a cloud's own name also
/// stands on its bare-metal machines.
const HYPERVISORS: [&str; 7] = ["QEMU", "KVM", "VMware", "VirtualBox", "Xen", "Virtual Machine", "Parallels"];

pub fn virtualization(host: &Host) -> Virtualization {
    let (cpu_support, cpu_flag, guest) = read_cpuinfo(&host.text("/proc/cpuinfo").unwrap_or_default());
    let dmi =
        ["sys_vendor", "product_name"].map(|file| host.text(format!("/sys/class/dmi/id/{file}")).unwrap_or_default());
    let dmi_says_guest = dmi.iter().any(|text| HYPERVISORS.iter().any(|name| text.contains(name)));
    let guest = if dmi_says_guest { Known::Yes } else { guest };

    let kvm_device = match host.can_open("/dev/kvm") {
        Some(true) => KvmDevice::Usable,
        Some(false) => KvmDevice::Inaccessible,
        None => KvmDevice::Missing,
    };
    // Where cpuinfo is silent, as on ARM, the kernel makes the device only if the CPU can.
    let cpu_support =
        if cpu_support == Known::Unknown && kvm_device != KvmDevice::Missing { Known::Yes } else { cpu_support };
    let nested = match (guest, cpu_support) {
        (Known::Yes, Known::Yes) => Known::Yes,
        (Known::No, _) | (_, Known::No) => Known::No,
        _ => Known::Unknown,
    };
    let parameter = ["kvm_intel", "kvm_amd", "kvm_hv", "kvm"]
        .iter()
        .find_map(|module| host.text(format!("/sys/module/{module}/parameters/nested")));
    let allows_nesting = parameter.map_or(Known::Unknown, |value| matches!(value.as_str(), "Y" | "1").into());

    let (verdict, reason, remedy) = judge(cpu_support, cpu_flag, guest, kvm_device);
    let (cpu_flag, reason) = (cpu_flag.map(Into::into), reason.into());
    Virtualization { cpu_support, cpu_flag, kvm_device, guest, nested, allows_nesting, verdict, reason, remedy }
}

/// CPU support, the flag that shows it, and whether this is a guest.
fn read_cpuinfo(cpuinfo: &str) -> (Known, Option<&'static str>, Known) {
    // The key must match whole: Intel also has a line `vmx flags`.
    let has =
        |key: &str, flag: &str| fields(cpuinfo, key).any(|flags| flags.split_whitespace().any(|word| word == flag));
    if fields(cpuinfo, "flags").next().is_some() {
        let flag = ["vmx", "svm"].into_iter().find(|flag| has("flags", flag));
        (flag.is_some().into(), flag, has("flags", "hypervisor").into())
    } else if has("vendor_id", "IBM/S390") {
        let flag = has("features", "sie").then_some("sie");
        (flag.is_some().into(), flag, Known::Unknown)
    } else if has("platform", "pSeries") || has("platform", "PowerNV") {
        (Known::Unknown, None, has("platform", "pSeries").into())
    } else {
        (Known::Unknown, None, Known::Unknown)
    }
}

fn judge(cpu: Known, flag: Option<&str>, guest: Known, device: KvmDevice) -> (Verdict, &'static str, Option<String>) {
    const NEST: &str = "turn on nested virtualization in the hypervisor and pass the host's CPU type to this VM";
    const FIRMWARE: &str = "turn on virtualization (VT-x, AMD-V or the like) in the firmware";
    match (cpu, device) {
        (Known::No, _) if guest == Known::Yes => {
            (Verdict::Unsupported, "this VM's CPU offers no hardware virtualization", Some(NEST.into()))
        }
        (Known::No, _) => (Verdict::Unsupported, "the CPU offers no hardware virtualization", Some(FIRMWARE.into())),
        (_, KvmDevice::Usable) => (Verdict::Usable, "KVM is usable", None),
        (_, KvmDevice::Inaccessible) => {
            (Verdict::Unavailable, "/dev/kvm cannot be opened", Some("run as root or in the group kvm".into()))
        }
        (Known::Yes, KvmDevice::Missing) => {
            let module = match flag {
                Some("vmx") => "kvm_intel",
                Some("svm") => "kvm_amd",
                _ => "kvm",
            };
            let remedy = format!(
                "run `modprobe {module}`; if that fails, {}",
                if guest == Known::Yes { NEST } else { FIRMWARE }
            );
            (Verdict::Unavailable, "the CPU supports virtualization, but there is no /dev/kvm", Some(remedy))
        }
        (Known::Unknown, KvmDevice::Missing) => (
            Verdict::Unknown,
            "there is no /dev/kvm, and /proc/cpuinfo does not say whether this CPU supports virtualization",
            Some(format!("run `modprobe kvm` and read what `dmesg` says of kvm; in a VM, {NEST}")),
        ),
    }
}
