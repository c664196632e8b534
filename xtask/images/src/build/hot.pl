#!/usr/bin/perl
# Runs each argument in a shell, and prints every file that was opened meanwhile, once and in order.
# Only perl-base is needed, which Debian and Ubuntu always have.
use strict;
use warnings;
use POSIX qw(uname WNOHANG);

my ($init, $add_watch) = @{ { x86_64 => [294, 254], aarch64 => [26, 27], riscv64 => [26, 27] }->{ (uname)[4] } or die "an unknown processor\n" };
my ($opened, $overflow, $is_folder) = (0x20, 0x4000, 0x4000_0000);
my $events = syscall $init, 0;
die "inotify: $!\n" if $events < 0;

my (%watched, %seen);
my @folders = (q{});
my $device = (stat q{/})[0];
while (defined(my $folder = shift @folders)) {
    opendir my $listing, "$folder/" or next;
    push @folders, grep { lstat and -d _ and (lstat _)[0] == $device } map {"$folder/$_"} grep { !/\A[.][.]?\z/x } readdir $listing;
    my $watch = syscall $add_watch, $events, my $path = "$folder/", $opened;
    die "cannot watch $folder: $!; raise fs.inotify.max_user_watches\n" if $watch < 0;
    $watched{$watch} = $folder;
    drain(0);
}

for my $command (@ARGV) {
    my $child = fork // die "fork: $!\n";
    if (!$child) {
        open STDOUT, '>&', \*STDERR or exit 1;
        exec 'sh', '-c', $command or exit 1;
    }
    drain(0.01) while !waitpid $child, WNOHANG;
    die "`$command` exited with ", $? >> 8, "\n" if $?;
    drain(0);
}

sub drain {
    my ($patience) = @_;
    vec(my $wanted = q{}, $events, 1) = 1;
    while (select my $ready = $wanted, undef, undef, $patience) {
        POSIX::read($events, my $bytes, 1 << 16);
        while (length $bytes) {
            my ($watch, $mask, undef, $length) = unpack 'iIII', substr $bytes, 0, 16, q{};
            my $path = ($watched{$watch} // q{}) . q{/} . unpack 'Z*', substr $bytes, 0, $length, q{};
            die "too many files were opened at once\n" if $mask & $overflow;
            print "$path\n" if $mask & $opened && !($mask & $is_folder) && !$seen{$path}++;
        }
    }
    return;
}
