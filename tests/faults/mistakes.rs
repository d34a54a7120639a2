//! What operators do wrong. Each mistake leaves its server down, until it is put right.

use std::fs;
use std::process::Command;

use floodwall_harness::{Output, Server, shell};

use crate::fault::Fault;

pub(crate) const DATA_DIR: &str = "floodwall-data";
/// It is in the store's first writes, and in most later ones.
const STORED: &[u8] = b"planned-a";

pub(crate) type Remedy = Box<dyn FnOnce(&mut Server)>;

/// Makes `mistake` with a server that has ended.
pub(crate) async fn make(mistake: Fault, server: &mut Server, etcd_urls: String) -> Remedy {
    let home = server.process.folder().to_owned();
    let by_shell = |wrong, right: &'static str| -> Remedy {
        shell(&home, wrong);
        Box::new(move |server| shell(server.process.folder(), right))
    };
    let by_flag = |wrong: fn(&mut Command)| -> Remedy {
        server.process.respawn(wrong);
        Box::new(move |server| {
            server.process.respawn(|it| _ = it.env("FLOODWALL_ETCD", etcd_urls).env_remove("FLOODWALL_ETCD_PREFIX"));
        })
    };
    let remedy = match mistake {
        Fault::EtcdForgotten => by_flag(|it| _ = it.env_remove("FLOODWALL_ETCD")),
        Fault::PrefixMistyped => by_flag(|it| _ = it.env("FLOODWALL_ETCD_PREFIX", "/floodwall/staging")),
        Fault::JournalRemoved => by_shell("mv floodwall-data/store.journal .", "mv store.journal floodwall-data"),
        Fault::DataFileEmptied => {
            by_shell("cp floodwall-data/store.redb . && : >floodwall-data/store.redb", "cp store.redb floodwall-data")
        }
        Fault::BitFlipped => {
            let file = home.join(DATA_DIR).join("store.redb");
            let (whole, mut damaged) = (fs::read(&file).unwrap(), fs::read(&file).unwrap());
            (0..whole.len()).filter(|at| whole[*at..].starts_with(STORED)).for_each(|at| damaged[at] ^= 1);
            fs::write(&file, damaged).unwrap();
            Box::new(move |_: &mut Server| fs::write(file, whole).unwrap())
        }
        Fault::FolderMoved => {
            shell(&home, "mv floodwall-data old && cp -a old floodwall-data && rm -r old");
            let mut accept = server.command(&["accept-move"]);
            accept.current_dir(&home);
            Output::of(accept).await.ok();
            return Box::new(|_| {});
        }
        _ => unreachable!("{mistake:?} is no mistake"),
    };
    server.refused_start().await;
    remedy
}
