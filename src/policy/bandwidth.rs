//! How a link's rate is divided among the classes.

use super::units::{BitRate, Percent, Rate};
use super::{Class, Invalid, Policy};

/// HTB counts in whole bytes and takes no zero rate.
const LEAST: BitRate = BitRate(8);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub rate: BitRate,
    pub ceil: BitRate,
    /// What the class gets when every class is busy.
    pub busy: BitRate,
}

/// Finds what can be found without knowing any NIC's speed.
pub(super) fn check(policy: &Policy) -> Result<(), Invalid> {
    let mut promised = Percent(0);
    for class in &policy.classes {
        if let Some((Rate::Share(share), place)) = &class.rate {
            promised.0 += share.0;
            if promised > Percent::ALL {
                return Err(place.invalid(
                    format!("the classes' rates add up to {promised}"),
                    "keep them within 100%",
                ));
            }
        }
        if let (Some((Rate::Fixed(_), _)), Some((Rate::Fixed(_), _)))
        | (Some((Rate::Share(_), _)), Some((Rate::Share(_), _))) = (&class.rate, &class.ceil)
        {
            check_ceil(class, BitRate(Percent::ALL.0), "")?;
        }
    }
    for link in &policy.links {
        if let Rate::Fixed(rate) = link.rate {
            divide(&policy.classes, rate, link.interface.as_str())?;
        }
    }
    Ok(())
}

fn check_ceil(class: &Class, link: BitRate, context: &str) -> Result<(), Invalid> {
    match (&class.rate, &class.ceil) {
        (Some((rate, _)), Some((ceil, place))) if ceil.of(link) < rate.of(link) => Err(place
            .invalid(
                format!("{ceil} is under the class's rate of {rate}{context}"),
                "raise ceil or lower rate",
            )),
        _ => Ok(()),
    }
}

/// One share for each class. A parent does not cap its children's own rates in HTB, so the sum is checked here.
pub fn divide(classes: &[Class], link: BitRate, link_name: &str) -> Result<Vec<Share>, Invalid> {
    let written = || classes.iter().filter_map(|class| class.rate.as_ref());
    let total = BitRate(written().map(|(rate, _)| rate.of(link).0).sum());
    if let Some((_, place)) = written()
        .max_by_key(|(rate, _)| rate.of(link))
        .filter(|_| total > link)
    {
        let cause = format!(
            "the classes' rates add up to {total}, which exceeds the {link} of link {link_name}"
        );
        return Err(place.invalid(
            cause,
            "lower them, write them as percentages, or raise the link's rate",
        ));
    }

    let all_weights = classes.iter().map(|class| class.weight.get()).sum();
    let whole_bytes = |rate: BitRate| BitRate::from_bytes(rate.bytes()).max(LEAST);
    let mut shares = Vec::new();
    for class in classes {
        check_ceil(class, link, &format!(" on the {link} of link {link_name}"))?;
        let ceil = class
            .ceil
            .as_ref()
            .map_or(link, |(ceil, _)| ceil.of(link).min(link));
        let by_weight = BitRate(link.0 - total.0)
            .fraction(class.weight.get(), all_weights)
            .min(ceil);
        let rate = whole_bytes(
            class
                .rate
                .as_ref()
                .map_or(by_weight, |(rate, _)| rate.of(link)),
        );
        shares.push(Share {
            rate,
            ceil: whole_bytes(ceil),
            busy: rate,
        });
    }
    lend_spare(classes, &mut shares, link);
    Ok(shares)
}

/// Classes that reach their ceilings soonest go first, so that what they leave passes to the others.
fn lend_spare(classes: &[Class], shares: &mut [Share], link: BitRate) {
    let mut spare = BitRate(
        link.0
            .saturating_sub(shares.iter().map(|share| share.rate.0).sum()),
    );
    let mut order: Vec<_> = classes
        .iter()
        .map(|class| class.weight.get())
        .zip(shares)
        .collect();
    let room = |share: &Share| share.ceil.0 - share.rate.0;
    order.sort_by(|(a_weight, a), (b_weight, b)| (room(a) * b_weight).cmp(&(room(b) * a_weight)));
    let mut weights = order.iter().map(|(weight, _)| weight).sum();
    for (weight, share) in order {
        let borrowed = spare.fraction(weight, weights).0.min(room(share));
        share.busy.0 += borrowed;
        spare.0 -= borrowed;
        weights -= weight;
    }
}

/// What is legal on this link but probably not meant.
pub fn warnings(
    classes: &[Class],
    shares: &[Share],
    link: BitRate,
    link_name: &str,
) -> Vec<String> {
    let mut warnings = Vec::new();
    for (Class { name, ceil, .. }, share) in classes.iter().zip(shares) {
        if let Some((ceil, _)) = ceil.as_ref().filter(|(ceil, _)| ceil.of(link) > link) {
            warnings.push(format!(
                "{link_name}: the ceil of class {name}, {ceil}, is held to the link's {link}"
            ));
        }
        if share.rate == LEAST {
            warnings.push(format!(
                "{link_name}: the written rates leave class {name} no guarantee, so it can starve"
            ));
        }
    }
    warnings
}
