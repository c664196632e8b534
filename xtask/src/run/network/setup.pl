#!/usr/bin/perl
# Runs in the container before the command: makes the run's authority trusted, and waits until the proxy can be reached.
use strict;
use warnings;
use Socket;

my ( $folder, $authority, $port, $socket_path, $sendmsg ) = @ARGV;

sub save {
    my ( $name, $content ) = @_;
    open my $file, '>', "$folder/$name" or die "sandcast: $name: $!\n";
    print {$file} $content;
    return close $file;
}

sub load {
    my ($path) = @_;
    open my $file, '<', $path or return;
    my $text = do { local $/ = undef; <$file> };
    close $file;
    return $text;
}

# perl-base has no module for base64, but uuencoding differs from it only in its alphabet.
sub from_base64 {
    my ($text) = @_;
    $text =~ tr{A-Za-z0-9+/}{}cd;
    $text =~ tr{A-Za-z0-9+/}{ -_};
    return join q{}, map { unpack 'u', chr( 32 + length() * 3 / 4 ) . $_ } $text =~ /(.{1,60})/gs;
}

if ($authority) {
    my %seen;
    my @files = grep { defined && !$seen{$_}++ } '/etc/ssl/certs/ca-certificates.crt', @ENV{qw(SSL_CERT_FILE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE PIP_CERT)};
    my $bundle = join "\n", $authority, map { load($_) } @files;
    save( 'trust.pem', $bundle );
    save( 'apt.conf', qq{Acquire::https::CAInfo "$folder/trust.pem";\n} );

    # Java's own format. With no password, it does not check the sum at the end.
    my $count = 0;
    my @entries = map { pack 'N n/a* x8 n/a* N/a*', 2, $count++, 'X.509', from_base64($_) } $bundle =~ /BEGIN CERTIFICATE-+([^-]+)/g;
    save( 'trust.jks', pack( 'N3', 0xfeedfeed, 2, $count ) . join( q{}, @entries ) . "\0" x 20 );
}

if ($socket_path) {
    # The listening socket itself goes to sandcast, so nothing stays here to pass bytes on.
    socket my $listener, PF_INET, SOCK_STREAM, 0;
    socket my $host,     PF_UNIX, SOCK_STREAM, 0;
    bind $listener, sockaddr_in( $port, INADDR_LOOPBACK ) and listen $listener, SOMAXCONN or die "sandcast: listen: $!\n";
    connect $host, sockaddr_un($socket_path) or die "sandcast: $socket_path: $!; try SANDCAST_RELAY=streams\n";
    my $byte    = 'l';
    my $vector  = pack 'P Q', $byte, 1;
    my $rights  = pack 'Q i i i x4', 20, SOL_SOCKET, SCM_RIGHTS, fileno $listener;
    my $message = pack 'x16 P Q P Q x8', $vector, 1, $rights, length $rights;
    syscall( 0 + $sendmsg, fileno $host, $message, 0 ) == 1 or die "sandcast: sendmsg: $!; try SANDCAST_RELAY=streams\n";
    exit;
}
for ( 1 .. 6000 ) {
    exit if -d "$folder/ready";
    select undef, undef, undef, 0.01;    ## no critic (ProhibitSleepViaSelect)
}
die "sandcast: the relay did not start\n";
