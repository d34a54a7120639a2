//! The script, styles and icon, which are part of the binary.

use std::sync::LazyLock;

use axum::http::header;
use axum::routing::get;
use xxhash_rust::xxh3::Xxh3;

use crate::Routes;

macro_rules! embed {
    ($media_type:literal, $name:literal) => {
        embed!($media_type, $name, [$name])
    };
    ($media_type:literal, $name:literal, [$($part:literal),+]) => {
        ($name, concat!($media_type, "; charset=utf-8"), concat!($(include_str!(concat!("../assets/", $part))),+))
    };
}

const FILES: [(&str, &str, &str); 9] = [
    embed!("text/css", "style.css", ["theme.css", "shell.css", "content.css", "controls.css", "charts.css"]),
    embed!("image/svg+xml", "icon.svg"),
    embed!("text/javascript", "main.js"),
    embed!("text/javascript", "dom.js"),
    embed!("text/javascript", "forms.js"),
    embed!("text/javascript", "live.js"),
    embed!("text/javascript", "morph.js"),
    embed!("text/javascript", "overlays.js"),
    embed!("text/javascript", "times.js"),
];

/// Named after the contents, so that browsers may keep the files for good.
pub(crate) static FOLDER: LazyLock<String> = LazyLock::new(|| {
    let mut hash = Xxh3::new();
    FILES.iter().for_each(|(_, _, text)| hash.update(text.as_bytes()));
    format!("/assets/{:x}", hash.digest())
});

pub(crate) fn routes() -> Routes {
    FILES.into_iter().fold(Routes::new(), |routes, (name, media_type, text)| {
        let headers = [(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, "max-age=31536000, immutable")];
        routes.route(&format!("{}/{name}", *FOLDER), get(async move || (headers, text)))
    })
}
