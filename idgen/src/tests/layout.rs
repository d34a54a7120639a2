use super::{NOW, layout};
use crate::time::date;
use crate::{Layout, LayoutSpec};

#[test]
fn the_presets_last_as_long_and_run_as_fast_as_the_manual_says() {
    for (preset, last_date, rate) in [
        ("default", "2094-09-07 15:47:35.551 UTC", 4_096_000),
        ("javascript", "2093-01-19 03:14:07 UTC", 32_768),
        ("twitter", "2080-07-10 17:30:30.208 UTC", 4_096_000),
    ] {
        assert_eq!((&*layout(preset).last_date().to_string(), layout(preset).peak_rate()), (last_date, rate));
    }
    let web = layout("javascript");
    assert_eq!(web.range(web.epoch, date(i64::from(u32::MAX) * 10_000)), Ok(0..=(1 << 53) - 1));
}

#[test]
fn a_tweet_decodes_to_the_time_that_twitter_gave_it() {
    let tweet = layout("twitter").decode(1_050_118_621_198_921_728).unwrap();
    assert_eq!(tweet.time.format("%F %T").to_string(), "2018-10-10 20:19:24");
}

#[test]
fn a_layout_reads_back_from_its_text_and_from_the_store() {
    let original = layout(" JavaScript , Tick=250ms, tag_bits = 3,machine_bits=4,floor=77,\r\n");
    assert_eq!(layout(&original.to_string()), original);
    let stored = r#"{"epoch":"2025-01-01T00:00:00Z","tick":"250ms","time_bits":31,"tag_bits":3,"machine_bits":4,"sequence_bits":15,"floor":"77"}"#;
    assert_eq!(serde_json::to_string(&original).unwrap(), stored);
    assert_eq!(serde_json::from_str::<Layout>(stored).unwrap(), original);
}

#[test]
fn a_layout_that_cannot_work_is_refused_with_its_field() {
    for (spec, field) in [
        ("sonyflake", "preset"),
        ("tikc=1ms", "tikc"),
        ("tick=1ms,tick=2ms", "tick"),
        ("tick=0s", "tick"),
        ("tick=1500us", "tick"),
        ("tick=1001ms", "tick"),
        ("tag_bits=1", "time_bits"),
        ("javascript,tag_bits=1", "time_bits"),
        ("time_bits=30", "time_bits"),
        ("machine_bits=4294967295", "machine_bits"),
        ("sequence_bits=0", "sequence_bits"),
        ("epoch=2027-01-01T00:00:00Z", "epoch"),
        ("epoch=1800-01-01T00:00:00Z", "epoch"),
        ("epoch=2025-01-01T00:00:00.0001Z", "epoch"),
        ("floor=-1", "floor"),
        ("floor=9223372036854775807", "floor"),
        ("javascript,floor=9007199254740992", "floor"),
        ("twitter,floor=4000000000000000000", "floor"),
    ] {
        let refusal = spec.parse::<LayoutSpec>().and_then(|spec| spec.resolve(NOW)).unwrap_err();
        assert_eq!(refusal.field.as_deref(), Some(field), "{spec}: {refusal}");
    }
}

#[test]
fn a_high_floor_moves_the_epoch_back_and_still_describes_its_generator_later() {
    let spec: LayoutSpec = "floor=2000000000000000000".parse().unwrap();
    let made = spec.resolve(NOW).unwrap();
    assert!(*made.range(date(NOW), date(NOW)).unwrap().start() > made.floor);
    assert_eq!(made.epoch.to_string(), "2010-11-21 00:00:00 UTC");
    assert_eq!((spec.describes(&made), LayoutSpec::default().describes(&made)), (Ok(true), Ok(false)));
}

#[test]
fn no_id_decodes_to_a_year_that_cannot_be_written() {
    let long = layout("tick=1s,time_bits=48,machine_bits=5,sequence_bits=10");
    assert_eq!(long.last_date().to_string(), "9999-12-31 23:59:59 UTC");
    assert!(long.decode(i64::MAX).is_err());
}
