//! Finds an application's cache among those of all the clusters that this machine has worked with.
//!
//! With no server to ask, URLs are all that tell clusters apart. So each cache lists the servers that it was last
//! written with, and a client whose list shares one of them takes it over.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{SERVERS_FILE, STORE_ID_FILE, replace};

/// `urls` as a cache lists them: one on each line, the same in whatever order and spelling they come.
pub(super) fn listing(urls: &[&str]) -> String {
    let urls: BTreeSet<_> = urls.iter().map(|url| url.trim_end_matches('/').to_ascii_lowercase()).collect();
    urls.into_iter().map(|url| url + "\n").collect()
}

/// Lists `servers` in `file`, unless it has them all: other processes may know the cluster by the rest.
pub(super) fn list(file: &Path, servers: &str) -> io::Result<()> {
    let has_all = |listed: String| servers.lines().all(|own| listed.lines().any(|url| url == own));
    if fs::read_to_string(file).is_ok_and(has_all) { Ok(()) } else { replace(file, servers.as_bytes()) }
}

struct Found {
    folder: PathBuf,
    servers: String,
    store_id: String,
    written: SystemTime,
}

impl Found {
    fn read(folder: PathBuf) -> Option<Self> {
        let text = |file| fs::read_to_string(folder.join(file)).ok();
        let (servers, store_id) = (text(SERVERS_FILE)?, text(STORE_ID_FILE)?);
        Some(Self { written: fs::metadata(&folder).ok()?.modified().ok()?, folder, servers, store_id })
    }
}

/// The folder named `application`, two levels below `root`, for a client of the listed `servers`.
pub(super) fn folder(root: &Path, application: &str, servers: &str) -> PathBuf {
    let clusters = fs::read_dir(root).into_iter().flatten().flatten();
    let mut related: Vec<_> = clusters.filter_map(|cluster| Found::read(cluster.path().join(application))).collect();
    related.retain(|found| found.servers.lines().any(|url| servers.lines().any(|own| own == url)));
    related.sort_by_key(|found| std::cmp::Reverse(found.written));
    // A new list that reaches into two clusters could mean either, so it gets the cache of neither.
    let of_one_store = related.first().filter(|first| related.iter().all(|found| found.store_id == first.store_id));
    let meant = related.iter().find(|found| found.servers == servers).or(of_one_store);
    match meant.and_then(|meant| related.iter().find(|found| found.store_id == meant.store_id)) {
        Some(newest) => newest.folder.clone(),
        None => {
            // The folder that this list once made may have moved on with its cluster.
            let named =
                |seed| root.join(format!("{:016x}", xxh3_64_with_seed(servers.as_bytes(), seed))).join(application);
            (0..)
                .map(named)
                .find(|folder| Found::read(folder.clone()).is_none())
                .expect("there are more names than folders")
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::cache::{Cache, Place};

    #[tokio::test]
    async fn a_cache_follows_its_cluster_through_changes_to_the_list_of_servers() {
        let root = tempfile::tempdir().unwrap();
        let open = async |app: &str, servers: &[&str]| {
            let place = Place::Usual { root: root.path().into(), servers };
            Cache::open(place, &Default::default(), &app.parse().unwrap(), None).await
        };
        let run = async |servers: &[&str], store_id: &str| {
            let cache = open("shop", servers).await;
            assert_eq!(cache.bind(store_id), store_id);
            cache.save("kind", "name", store_id.to_owned()).await;
        };
        let found = async |servers: &[&str]| open("shop", servers).await.load::<String>("kind", "name").await;
        for servers in [&["http://a"][..], &["http://a", "http://b"], &["http://a"]] {
            run(servers, "live").await;
        }
        run(&["http://t"], "test").await;

        for servers in [&["http://a", "http://b", "http://c"][..], &["http://b"], &["http://c", "http://A/"]] {
            assert_eq!(found(servers).await.as_deref(), Some("live"), "{servers:?}");
        }
        assert_eq!(found(&["http://t", "http://u"]).await.as_deref(), Some("test"));
        assert_eq!(found(&["http://c"]).await, None, "a list counts only once a server of it has answered");
        assert_eq!(found(&["http://a", "http://t"]).await, None);
        assert_eq!(open("blog", &["http://a"]).await.store_id(), None);

        run(&["http://b", "http://c"], "live").await;
        assert_eq!(found(&["http://c"]).await.as_deref(), Some("live"));
        assert_eq!(found(&["http://a"]).await, None, "a retired URL may go to another cluster");
    }
}
