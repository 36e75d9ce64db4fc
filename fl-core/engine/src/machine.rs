//! Facts about this machine and this program.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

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
    /// This machine. Processor and memory are known on Linux alone.
    pub fn this() -> Self {
        let limit = |file: String| std::fs::read_to_string(file).ok()?.trim().parse().ok();
        let group = field("/proc/self/cgroup", "0:").unwrap_or_default();
        let limits = [
            kibibytes("/proc/meminfo", "MemTotal"),
            limit(format!("/sys/fs/cgroup{group}/memory.max")),
            limit("/sys/fs/cgroup/memory/memory.limit_in_bytes".into()),
        ];
        Self {
            cpu: field("/proc/cpuinfo", "model name"),
            cores: cores(),
            memory_bytes: limits.into_iter().flatten().min(),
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
        let averages = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
        Self {
            average: averages.split(' ').next().and_then(|it| it.parse().ok()),
            resident_bytes: kibibytes("/proc/self/status", "VmRSS"),
        }
    }
}

/// The cores that this process may use.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The most memory that this process has held.
pub(crate) fn peak_memory() -> Option<u64> {
    kibibytes("/proc/self/status", "VmHWM")
}

/// The value of the first `name: value` line in a file.
fn field(file: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    Some(rest.split_once(':')?.1.trim().into())
}

fn kibibytes(file: &str, name: &str) -> Option<u64> {
    let number: u64 = field(file, name)?.strip_suffix(" kB")?.parse().ok()?;
    Some(number * 1024)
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
