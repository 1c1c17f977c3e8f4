//! How a link's rate is divided among the classes.
//!
//! A class's *rate* is guaranteed. It is either written, or is the class's fraction by weight of
//! what the written rates leave. Busy classes borrow the *spare* bandwidth in proportion to their
//! weights, each up to its *ceil*. HTB does not hold children's rates to their parent's, so rates
//! that add up to more than the link are refused here.

use super::model::{Class, Policy};
use super::problem::Invalid;
use super::units::{BitRate, Percent, Rate};

/// HTB counts in whole bytes and takes no zero rate.
const MIN_RATE: BitRate = BitRate(8);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub rate: BitRate,
    pub ceil: BitRate,
    /// What the class gets when every class is busy.
    pub busy: BitRate,
}

impl Share {
    /// The most that the class can borrow.
    fn headroom(&self) -> u64 {
        self.ceil.0 - self.rate.0
    }
}

/// Finds the problems that can be found without knowing any NIC's speed.
pub(super) fn check(policy: &Policy) -> Result<(), Invalid> {
    let mut promised = Percent(0);
    for class in &policy.classes {
        let Some((rate, place)) = &class.rate else {
            continue;
        };
        if let Rate::Share(share) = rate {
            promised.0 += share.0;
            if promised > Percent::ALL {
                let cause = format!("the classes' rates add up to {promised}");
                return Err(place.invalid(cause, "keep them within 100%"));
            }
        }
        // Two fixed rates, or two percentages, compare alike on any link.
        if let Some((ceil, _)) = &class.ceil
            && std::mem::discriminant(rate) == std::mem::discriminant(ceil)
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
    if let Some((rate, _)) = &class.rate
        && let Some((ceil, place)) = &class.ceil
        && ceil.of(link) < rate.of(link)
    {
        let cause = format!("{ceil} is under the class's rate of {rate}{context}");
        return Err(place.invalid(cause, "raise ceil or lower rate"));
    }
    Ok(())
}

/// Returns one share for each class.
pub fn divide(classes: &[Class], link: BitRate, link_name: &str) -> Result<Vec<Share>, Invalid> {
    let unpromised = left_by_written_rates(classes, link, link_name)?;
    let all_weights = classes.iter().map(|class| class.weight.get()).sum();
    let mut shares = Vec::new();
    for class in classes {
        check_ceil(class, link, &format!(" on the {link} of link {link_name}"))?;
        let ceil = match &class.ceil {
            Some((ceil, _)) => ceil.of(link).min(link),
            None => link,
        };
        let rate = match &class.rate {
            Some((rate, _)) => rate.of(link),
            None => unpromised
                .fraction(class.weight.get(), all_weights)
                .min(ceil),
        };
        shares.push(Share {
            rate: whole_bytes(rate),
            ceil: whole_bytes(ceil),
            busy: whole_bytes(rate),
        });
    }
    lend_spare(classes, &mut shares, link);
    Ok(shares)
}

/// If the written rates exceed the link, the error points at the largest.
fn left_by_written_rates(
    classes: &[Class],
    link: BitRate,
    link_name: &str,
) -> Result<BitRate, Invalid> {
    let written: Vec<_> = classes
        .iter()
        .filter_map(|class| class.rate.as_ref())
        .collect();
    let total = BitRate(written.iter().map(|(rate, _)| rate.of(link).0).sum());
    if total > link
        && let Some((_, place)) = written.iter().max_by_key(|(rate, _)| rate.of(link))
    {
        let cause = format!(
            "the classes' rates add up to {total}, which exceeds the {link} of link {link_name}"
        );
        let remedy = "lower them, write them as percentages, or raise the link's rate";
        return Err(place.invalid(cause, remedy));
    }
    Ok(BitRate(link.0 - total.0))
}

fn whole_bytes(rate: BitRate) -> BitRate {
    BitRate::from_bytes(rate.bytes()).max(MIN_RATE)
}

/// Adds what each class borrows to its `busy` rate.
fn lend_spare(classes: &[Class], shares: &mut [Share], link: BitRate) {
    let guaranteed: u64 = shares.iter().map(|share| share.rate.0).sum();
    let mut spare = BitRate(link.0.saturating_sub(guaranteed));
    let weights = classes.iter().map(|class| class.weight.get());
    let mut remaining_weights: u64 = weights.clone().sum();

    // The least headroom per weight goes first, so that what it cannot take passes to the others.
    let mut borrowers: Vec<_> = weights.zip(shares).collect();
    borrowers.sort_by(|(weight, share), (other_weight, other)| {
        (share.headroom() * other_weight).cmp(&(other.headroom() * weight))
    });
    for (weight, share) in borrowers {
        let due = spare.fraction(weight, remaining_weights);
        let borrowed = due.0.min(share.headroom());
        share.busy.0 += borrowed;
        spare.0 -= borrowed;
        remaining_weights -= weight;
    }
}

/// Lists what is legal on this link but probably not meant.
pub fn warnings(
    classes: &[Class],
    shares: &[Share],
    link: BitRate,
    link_name: &str,
) -> Vec<String> {
    let mut warnings = Vec::new();
    for (class, share) in classes.iter().zip(shares) {
        let name = &class.name;
        if let Some((ceil, _)) = &class.ceil
            && ceil.of(link) > link
        {
            warnings.push(format!(
                "{link_name}: the ceil of class {name}, {ceil}, is held to the link's {link}"
            ));
        }
        if share.rate == MIN_RATE {
            warnings.push(format!(
                "{link_name}: the written rates leave class {name} no guarantee, so it can starve"
            ));
        }
    }
    warnings
}
