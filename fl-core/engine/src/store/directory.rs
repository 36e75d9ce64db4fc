//! Changing the files of a folder whose path may come to mean another.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

#[cfg(unix)]
use rustix::{
    fd::{AsFd, BorrowedFd, OwnedFd},
    fs::{AtFlags, Mode, OFlags},
};

/// A folder that is held open. A change to a path under it goes to this folder, wherever it has
/// been moved, and fails if it has been removed. Checking the path first would leave a gap before
/// the change. That is for Unix; on Windows, changes go by the path.
///
/// The default is the working directory, and takes any path.
#[derive(Debug, Default)]
pub(crate) struct Directory {
    path: PathBuf,
    #[cfg(unix)]
    handle: Option<OwnedFd>,
}

impl Directory {
    /// Holds the folder that is now at `path`.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self {
            path: path.into(),
            #[cfg(unix)]
            handle: Some(Self::hold(path)?),
        })
    }

    /// Where it was when it was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Creates a folder and any that it lies in.
    pub fn create_folder(&self, path: &Path) -> io::Result<()> {
        if path == self.path {
            return Ok(());
        }
        let made = match (self.make_folder(path), path.parent()) {
            (Err(cause), Some(parent)) if cause.kind() == io::ErrorKind::NotFound => {
                (self.create_folder(parent)).and_then(|()| self.make_folder(path))
            }
            (made, _) => made,
        };
        made.or_else(|cause| if path.is_dir() { Ok(()) } else { Err(cause) })
    }
}

#[cfg(unix)]
impl Directory {
    fn hold(path: &Path) -> io::Result<OwnedFd> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        // This needs no permission to list the folder.
        #[cfg(target_os = "linux")]
        let flags = flags | OFlags::PATH;
        // The dot makes the empty path the working directory.
        Ok(rustix::fs::open(path.join("."), flags, Mode::empty())?)
    }

    /// The handle, and the way from it to `path`.
    fn locate<'a>(&self, path: &'a Path) -> io::Result<(BorrowedFd<'_>, &'a Path)> {
        let handle = (self.handle.as_ref()).map_or(rustix::fs::CWD, AsFd::as_fd);
        let rest = path.strip_prefix(&self.path).map_err(io::Error::other)?;
        Ok((handle, rest))
    }

    /// Opens a file to read and write, and creates it if need be.
    pub fn open_file(&self, path: &Path, truncate: bool) -> io::Result<File> {
        let (handle, path) = self.locate(path)?;
        let mut flags = OFlags::CREATE | OFlags::RDWR | OFlags::CLOEXEC;
        flags.set(OFlags::TRUNC, truncate);
        Ok(rustix::fs::openat(handle, path, flags, Mode::from_raw_mode(0o666))?.into())
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let ((handle, from), (_, to)) = (self.locate(from)?, self.locate(to)?);
        Ok(rustix::fs::renameat(handle, from, handle, to)?)
    }

    pub fn remove_file(&self, path: &Path) -> io::Result<()> {
        let (handle, path) = self.locate(path)?;
        Ok(rustix::fs::unlinkat(handle, path, AtFlags::empty())?)
    }

    fn make_folder(&self, path: &Path) -> io::Result<()> {
        let (handle, path) = self.locate(path)?;
        Ok(rustix::fs::mkdirat(
            handle,
            path,
            Mode::from_raw_mode(0o777),
        )?)
    }
}

#[cfg(not(unix))]
impl Directory {
    pub fn open_file(&self, path: &Path, truncate: bool) -> io::Result<File> {
        let mut options = File::options();
        options.create(true).read(true).write(true);
        options.truncate(truncate).open(path)
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        std::fs::rename(from, to)
    }

    pub fn remove_file(&self, path: &Path) -> io::Result<()> {
        std::fs::remove_file(path)
    }

    fn make_folder(&self, path: &Path) -> io::Result<()> {
        std::fs::create_dir(path)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;

    use super::*;
    use crate::store::atomic;

    fn fill(folder: &Path) {
        fs::create_dir(folder).unwrap();
        for name in ["emptied", "removed", "renamed", "replaced"] {
            fs::write(folder.join(name), "old").unwrap();
        }
    }

    /// Tries each kind of change, and says which succeeded.
    fn change(held: &Directory) -> [bool; 5] {
        let path = |name| held.path().join(name);
        [
            held.create_folder(&path("made/inner")).is_ok(),
            held.open_file(&path("emptied"), true).is_ok(),
            held.remove_file(&path("removed")).is_ok(),
            held.rename(&path("renamed"), &path("aside")).is_ok(),
            held.replace(&path("replaced"), &[b"new"], true).is_ok(),
        ]
    }

    fn contents(folder: &Path) -> String {
        let describe = |path: &PathBuf| {
            let text = fs::read_to_string(path).unwrap_or_else(|_| contents(path));
            format!("{}({text})", path.file_name().unwrap().display())
        };
        Vec::from_iter(atomic::list(folder).unwrap().iter().map(describe)).join(" ")
    }

    #[test]
    fn a_folder_may_be_there_already_but_a_file_is_in_its_way() {
        let desk = tempfile::tempdir().unwrap();
        let run = desk.path().join("run");
        fill(&run);
        for held in [Directory::open(&run).unwrap(), Directory::default()] {
            held.create_folder(&run.join("made/inner")).unwrap();
            let refusal = held.create_folder(&run.join("emptied")).unwrap_err();
            assert_eq!(refusal.kind(), io::ErrorKind::AlreadyExists);
        }
    }

    #[test]
    fn changes_follow_a_moved_folder_and_never_reach_what_is_in_its_place() {
        for (is_moved, is_replaced) in [(false, false), (false, true), (true, false), (true, true)]
        {
            let desk = tempfile::tempdir().unwrap();
            let (run, moved) = (desk.path().join("run"), desk.path().join("moved"));
            fill(&run);
            let held = Directory::open(&run).unwrap();
            match is_moved {
                true => fs::rename(&run, &moved).unwrap(),
                false => fs::remove_dir_all(&run).unwrap(),
            }
            if is_replaced {
                fill(&run);
            }
            assert_eq!(change(&held), [is_moved; 5]);
            let expected = [
                is_moved.then_some("moved(aside(old) emptied() made(inner()) replaced(new))"),
                is_replaced.then_some("run(emptied(old) removed(old) renamed(old) replaced(old))"),
            ];
            let expected = Vec::from_iter(expected.into_iter().flatten());
            assert_eq!(contents(desk.path()), expected.join(" "));
        }
    }
}
