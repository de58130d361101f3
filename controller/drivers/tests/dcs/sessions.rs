//! Accounts, sessions, sites and trust.

use crate::{shared::join, *};

#[test]
fn logs_in_as_each_kind_of_user_and_out_again() {
    let site = Site::start();
    for (user, kind) in [("slipway", "local"), ("ada", "domain"), ("admin", "portal")] {
        assert_eq!(site.driver_with(json!({"user": user, "userType": kind})).find(&plain()).unwrap(), None);
    }
    fails(site.driver_with(json!({"user": "ada"})).find(&plain()), "cannot log in to DCS as ada");
    assert_eq!([&site.cloud.state()["logins"], &site.cloud.state()["sessions"]], [3, 0]);
}

#[test]
fn renews_a_session_only_when_it_has_expired() {
    let site = Site::start();
    let driver = site.driver();
    driver.create(&plain(), &join()).unwrap();
    assert_eq!(site.cloud.state()["logins"], 1);
    site.cloud.set(json!({"expireSessions": 1}));
    assert_eq!(driver.find(&plain()).unwrap(), None);
    assert_eq!(site.cloud.state()["logins"], 2);
    site.cloud.set(json!({"expireSessions": 2}));
    fails(driver.find(&plain()), "401");
    site.cloud.set(json!({"throttle": 100}));
    fails(driver.find(&plain()), "429");
}

#[test]
fn trusts_only_the_given_ca_and_never_plain_http() {
    let (site, other) = (Site::start(), StandIn::start("dcs"));
    fails(site.driver_with(json!({"ca": other.ca})).find(&plain()), "certificate");
    fails(slipway_drivers::dcs::connect(&settings(json!({"endpoint": "http://127.0.0.1:1"}))), "help: use https");
}

#[test]
fn needs_the_site_if_there_are_several() {
    let site = Site::start();
    site.cloud.set(json!({"twoSites": true}));
    fails(site.driver().find(&plain()), "help: give one of 0000FFFF, 3EB607A6");
    fails(site.driver_with(json!({"site": "near"})).find(&plain()), "site: DCS has no site \"near\"");
    for name in ["site", "3EB607A6"] {
        assert_eq!(site.driver_with(json!({"site": name})).find(&plain()).unwrap(), None);
    }
}
