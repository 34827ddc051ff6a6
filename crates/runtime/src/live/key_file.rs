//! Where the operator's key is kept: in the user's home, and in each bundle that has been loaded.
//!
//! `run --iface` has no bundle, and so uses the user's. The bundle's copy serves other users and other machines.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{Uid, User};
use p4cep_ir::wire::Key;

pub const FILE_NAME: &str = "operator.key";
pub const VARIABLE: &str = "P4CEP_KEY_FILE";

/// `load` often runs as a user, and the commands that need an interface under sudo, so both go by that user.
fn user_behind_sudo() -> Option<User> {
    let uid = std::env::var("SUDO_UID").ok().filter(|_| Uid::effective().is_root())?.parse().ok()?;
    User::from_uid(Uid::from_raw(uid)).ok()?
}

fn named_file() -> Option<PathBuf> {
    std::env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// It does not follow XDG_STATE_HOME, which sudo drops.
fn users_file() -> Result<PathBuf> {
    let home = user_behind_sudo().map(|user| user.dir).or_else(std::env::home_dir);
    let home =
        home.with_context(|| format!("there is no home directory to keep the operator's key in; set {VARIABLE}"))?;
    Ok(home.join(".local/state/p4cep").join(FILE_NAME))
}

fn read(path: &Path) -> Result<Option<Key>> {
    let key = match fs::read_to_string(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        text => text.map_err(anyhow::Error::from).and_then(|text| text.parse()),
    };
    key.map(Some).with_context(|| format!("cannot read the operator's key from {}", path.display()))
}

/// Where the owner cannot be changed, as on some network file systems, root can still read the file.
fn give_to_user(path: &Path) {
    user_behind_sudo().into_iter().for_each(|user| drop(lchown(path, Some(user.uid.into()), Some(user.gid.into()))));
}

/// The file has mode 0600 from the start, and appears whole. One that is there already stays.
fn create(path: &Path, key: Key) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    let missing = Vec::from_iter(directory.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists()));
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    missing.into_iter().for_each(give_to_user);
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(key.spelled().as_bytes())?;
    give_to_user(file.path());
    match file.persist_noclobber(path) {
        Err(refusal) if refusal.error.kind() != ErrorKind::AlreadyExists => Err(refusal.error),
        _ => Ok(()),
    }
}

fn read_or_draw(path: &Path) -> Result<Key> {
    if let Some(key) = read(path)? {
        return Ok(key);
    }
    let cannot_keep =
        || format!("cannot keep the operator's key in {}; name another file in {VARIABLE}", path.display());
    create(path, Key::random()?).with_context(cannot_keep)?;
    read(path)?.with_context(cannot_keep)
}

/// The key in the file that the environment names, or else the user's. It is drawn at its first use.
pub fn of_user() -> Result<Key> {
    read_or_draw(&named_file().map_or_else(users_file, Ok)?)
}

/// The bundle's key, unless it has none or the environment names a file.
pub fn of_bundle(bundle: &Path) -> Result<Key> {
    let own = if named_file().is_some() { None } else { read(&bundle.join(FILE_NAME))? };
    own.map_or_else(of_user, Ok)
}

/// As [`of_bundle`], and leaves a copy in the bundle. Either that or the home directory must be writable.
pub fn for_loading(bundle: &Path) -> Result<Key> {
    let copy = bundle.join(FILE_NAME);
    match of_bundle(bundle) {
        key if named_file().is_some() || copy.exists() => key,
        Ok(key) => {
            drop(create(&copy, key));
            Ok(key)
        }
        Err(_) => read_or_draw(&copy),
    }
}
