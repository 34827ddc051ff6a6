//! Gives each step a time. The first times are the stages of the ingress, and the rest those same stages in the egress.

use std::ops::Range;

use p4cep_ir::pipeline::costs;
use p4cep_ir::target::{Chip, Resources};

/// Orders that are tried after the plain one.
const ATTEMPTS: u64 = 300;

pub(super) struct Job {
    pub cost: Resources,
    pub stages: usize,
    /// Jobs of one group that get the same time share a table.
    pub group: Option<usize>,
    /// Jobs with the same index share what that takes.
    pub index: Option<(usize, Resources)>,
    pub times: Range<usize>,
    /// Earlier jobs, each with whether it must have ended, or may share this one's stage.
    pub after: Vec<(usize, bool)>,
}

/// A field: the job that assigns it, unless the parser does, and those that read it.
pub(super) struct Value {
    pub bytes: usize,
    pub writer: Option<usize>,
    pub readers: Vec<usize>,
    /// Whether it leaves the chip.
    pub is_sent: bool,
}

/// The job that found no place.
pub(super) enum Failure {
    /// With the stages that the longest chain takes.
    TooDeep(usize, usize),
    /// With what it needs and what the chip has.
    NoRoom(usize, String),
}

pub(super) struct Schedule<'a> {
    chip: &'a Chip,
    jobs: &'a [Job],
    pub times: Vec<usize>,
    used: Vec<Vec<usize>>,
    /// What the stages hold besides the jobs.
    fixed: Resources,
}

impl Value {
    /// From the first time that it holds a value until the last.
    pub(super) fn life(&self, times: &[usize], end: usize) -> Range<usize> {
        let born = self.writer.map_or(0, |job| times[job]);
        born..1 + self.readers.iter().map(|&job| times[job]).chain(self.is_sent.then_some(end)).fold(born, usize::max)
    }
}

impl<'a> Schedule<'a> {
    /// Each job comes after those that it waits for. `fixed` is taken from the first stage.
    pub(super) fn find(chip: &'a Chip, jobs: &'a [Job], fixed: Resources) -> Result<Self, Failure> {
        let mut schedule = Self { chip, jobs, times: vec![0; jobs.len()], used: Vec::new(), fixed };
        for job in 0..jobs.len() {
            schedule.times[job] = schedule.earliest(job);
        }
        let end = |job: usize| schedule.times[job] + jobs[job].stages;
        if let Some(job) = (0..jobs.len()).find(|&job| end(job) > jobs[job].times.end) {
            let (needed, excess) = ((0..jobs.len()).map(end).max().unwrap_or(0), end(job) - jobs[job].times.end);
            // A table that spreads over many stages is to blame for the chain that it is in.
            let widest = (0..=job).max_by_key(|&job| jobs[job].stages).filter(|&job| jobs[job].stages > excess);
            return Err(widest.map_or(Failure::TooDeep(job, needed), |job| {
                let Job { stages, cost, .. } = jobs[job];
                let (needed, there) = (stages * cost.sram, (stages - excess).min(chip.stages) * cost.sram);
                Failure::NoRoom(job, format!("its table needs {needed} SRAM blocks, and the chip has {there} for it"))
            }));
        }
        let mut latest = Vec::from_iter(jobs.iter().map(|job| job.times.end - job.stages));
        for (job, Job { after, .. }) in jobs.iter().enumerate().rev() {
            for &(earlier, ended) in after {
                latest[earlier] = latest[earlier].min(latest[job] - if ended { jobs[earlier].stages } else { 0 });
            }
        }
        let mut order = Vec::from_iter(0..jobs.len());
        order.sort_by_key(|&job| latest[job]);
        let failed = schedule.place_all(&order, &vec![0; jobs.len()]);
        let Some(failed) = failed else { return Ok(schedule) };
        let failure = schedule.no_room(failed, latest[failed]);
        let (soonest, mut rng) =
            (Vec::from_iter((0..jobs.len()).map(|job| jobs[job].times.start)), fastrand::Rng::with_seed(0));
        for _ in 0..ATTEMPTS {
            // A job that could wait may be in the way of one in the other half of the same stage.
            let waits = |job: usize| if rng.u32(..5) == 0 { rng.usize(soonest[job]..=latest[job]) } else { 0 };
            let not_before = Vec::from_iter((0..jobs.len()).map(waits));
            if schedule.place_all(&order, &not_before).is_none() {
                return Ok(schedule);
            }
        }
        Err(failure)
    }

    fn earliest(&self, job: usize) -> usize {
        let ready =
            |&(earlier, ended): &(usize, bool)| self.times[earlier] + if ended { self.jobs[earlier].stages } else { 0 };
        self.jobs[job].after.iter().map(ready).fold(self.jobs[job].times.start, usize::max)
    }

    /// Gives the first job that finds no place.
    fn place_all(&mut self, order: &[usize], not_before: &[usize]) -> Option<usize> {
        self.used = vec![Vec::new(); 2 * self.chip.stages];
        order.iter().copied().find(|&job| {
            let (earliest, end) = (self.earliest(job), self.jobs[job].times.end);
            let wished = not_before[job].max(earliest);
            let time = (wished..end).chain(earliest..wished).find(|&time| self.lacks(job, time).is_none());
            time.map(|time| self.place(job, time)).is_none()
        })
    }

    fn place(&mut self, job: usize, time: usize) {
        self.times[job] = time;
        self.used[time..time + self.jobs[job].stages].iter_mut().for_each(|used| used.push(job));
    }

    fn shares_table(&self, job: usize, others: &[usize]) -> bool {
        let group = self.jobs[job].group;
        group.is_some() && others.iter().any(|&other| self.jobs[other].group == group)
    }

    /// What the job adds to a stage that has these others.
    fn cost_beside(&self, job: usize, others: &[usize]) -> Resources {
        let Job { cost, index, .. } = self.jobs[job];
        match index.filter(|_| others.iter().all(|&other| self.jobs[other].index != index)) {
            _ if self.shares_table(job, others) => Resources::default(),
            Some((_, index)) => cost + index,
            None => cost,
        }
    }

    pub(super) fn used_at(&self, time: usize) -> Resources {
        let (jobs, fixed) = (&self.used[time], if time == 0 { self.fixed } else { Resources::default() });
        (0..jobs.len()).fold(fixed, |used, position| used + self.cost_beside(jobs[position], &jobs[..position]))
    }

    /// What the stage would run out of if the job had this time.
    fn lacks(&self, job: usize, time: usize) -> Option<&'static str> {
        let (stages, Job { stages: span, times, .. }) = (self.chip.stages, &self.jobs[job]);
        if time + span > times.end || time / stages != (time + span - 1) / stages {
            return Some("stages");
        }
        (time..time + span).find_map(|time| {
            let both = self.used_at(time % stages) + self.used_at(time % stages + stages);
            let lacking =
                (both + self.cost_beside(job, &self.used[time])).beyond(&self.chip.per_stage).map(|(what, ..)| what);
            let beside = [time % stages, time % stages + stages].into_iter().flat_map(|time| &self.used[time]);
            let has_rows = || {
                self.jobs[job].cost.map_ram == 0
                    || costs::find_rows(self.chip, beside.chain([&job]).map(|&job| self.jobs[job].cost))
            };
            lacking.or_else(|| (!has_rows()).then_some("SRAM blocks for registers"))
        })
    }

    fn no_room(&self, job: usize, latest: usize) -> Failure {
        let total =
            self.jobs.iter().fold(self.fixed, |total, job| (0..job.stages).fold(total, |total, _| total + job.cost));
        let whole_chip = (0..self.chip.stages).fold(Resources::default(), |all, _| all + self.chip.per_stage);
        if let Some((what, needed, there)) = self.jobs[job].cost.beyond(&self.chip.per_stage) {
            return Failure::NoRoom(
                job,
                format!("it needs {needed} {what} in one stage, and the chip has {there} in each"),
            );
        }
        let amounts =
            total.listed().into_iter().zip(whole_chip.listed()).map(|((what, used), (_, there))| (what, used, there));
        let lacking = self.lacks(job, latest.max(self.earliest(job)));
        let scarcest = amounts.max_by_key(|&(what, used, there)| (Some(what) == lacking, 1000 * used / there));
        let (what, used, there) = scarcest.expect("a stage has resources");
        Failure::NoRoom(
            job,
            match used > there {
                true => format!("it needs {used} {what}, and the chip has room for {there}"),
                false => {
                    format!("it needs {used} of the chip's {there} {what}, and too many of them in the same stages")
                }
            },
        )
    }

    /// Moves jobs so that fields live as briefly as they can, and as few as possible cross to the egress.
    pub(super) fn shorten_lives(&mut self, values: &[Value]) {
        let (stages, jobs) = (self.chip.stages, self.jobs);
        let mut touched = vec![Vec::new(); jobs.len()];
        for value in values {
            value.readers.iter().chain(&value.writer).for_each(|&job| touched[job].push(value));
        }
        let mut waiting = vec![Vec::new(); jobs.len()];
        for (job, Job { after, .. }) in jobs.iter().enumerate() {
            after.iter().for_each(|&(earlier, ended)| waiting[earlier].push((job, ended)));
        }
        for job in (0..4).flat_map(|_| (0..jobs.len()).rev()) {
            let latest = |&(later, ended): &(usize, bool)| self.times[later] - if ended { jobs[job].stages } else { 0 };
            let latest = waiting[job].iter().map(latest).fold(jobs[job].times.end - 1, usize::min);
            let (before, mut best) = (self.times[job], None);
            self.used.iter_mut().for_each(|used| used.retain(|&other| other != job));
            for time in self.earliest(job)..=latest {
                self.times[job] = time;
                let cost = |value: &&Value| {
                    let life = value.life(&self.times, stages);
                    value.bytes
                        * if life.start < stages && life.end > stages { life.len().max(2 * stages) } else { life.len() }
                };
                let candidate = (touched[job].iter().map(cost).sum::<usize>(), time);
                if (time == before || self.lacks(job, time).is_none()) && best.is_none_or(|best| candidate < best) {
                    best = Some(candidate);
                }
            }
            self.place(job, best.map_or(before, |(_, time)| time));
        }
    }
}
