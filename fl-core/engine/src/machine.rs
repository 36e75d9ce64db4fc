//! Facts about this machine and this program.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, Process, ProcessRefreshKind};
use sysinfo::{ProcessesToUpdate, RefreshKind, System};

/// The machine that a process runs on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Machine {
    /// The processor's model, where the system says.
    pub cpu: Option<String>,
    /// The cores that this process may use.
    pub cores: usize,
    /// The memory that this process may use, where the system says.
    pub memory_bytes: Option<u64>,
    /// The operating system and the architecture.
    pub platform: String,
}

impl Machine {
    /// This machine. On Linux, its memory is within the limit of each control group that holds
    /// this process, as a container's or a Slurm job's does.
    pub fn this() -> Self {
        let facts = RefreshKind::nothing()
            .with_cpu(CpuRefreshKind::nothing())
            .with_memory(MemoryRefreshKind::nothing().with_ram());
        let mut system = System::new_with_specifics(facts);
        let groups = [
            this_process(&mut system).and_then(Process::cgroup_limits),
            system.cgroup_limits(),
        ];
        let limits = groups.into_iter().flatten().map(|it| it.total_memory);
        let brand = system
            .cpus()
            .first()
            .map(|cpu| cpu.brand().trim().to_owned());
        Self {
            cpu: brand.filter(|it| !it.is_empty()),
            cores: cores(),
            memory_bytes: limits
                .chain([system.total_memory()])
                .filter(|&it| it > 0)
                .min(),
            platform: format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH),
        }
    }
}

/// How busy a machine is, where the system says.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Load {
    /// The mean number of threads that wanted a core over the last minute.
    pub average: Option<f64>,
    /// The memory that this process holds.
    pub resident_bytes: Option<u64>,
}

impl Load {
    /// This machine's, now.
    pub fn now() -> Self {
        Self {
            // Windows has none.
            average: cfg!(unix).then(|| System::load_average().one),
            resident_bytes: this_process(&mut System::new()).map(Process::memory),
        }
    }
}

fn this_process(system: &mut System) -> Option<&Process> {
    let pid = sysinfo::get_current_pid().ok()?;
    let facts = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, facts);
    system.process(pid)
}

/// The cores that this process may use.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The most memory that this process has held, which only Linux says.
pub(crate) fn peak_memory() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}

/// A hash of the running program, which any edit to an algorithm changes.
pub fn build_id() -> &'static str {
    static ID: OnceLock<String> = OnceLock::new();
    ID.get_or_init(|| {
        // Linux's name for the program still holds after a rebuild has replaced its file.
        let open = std::fs::File::open::<std::path::PathBuf>;
        let program = open("/proc/self/exe".into()).or_else(|_| open(std::env::current_exe()?));
        let mut hasher = blake3::Hasher::new();
        match program.and_then(|file| hasher.update_reader(file)) {
            Ok(hasher) => hasher.finalize().to_hex()[..16].into(),
            Err(_) => "unknown".into(),
        }
    })
}
