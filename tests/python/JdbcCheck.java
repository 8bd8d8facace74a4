import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.math.BigDecimal;
import java.sql.*;
import java.util.ArrayList;
import java.util.List;

/** Checks the server at HOST:PORT through the JDBC driver. Prints each failure, and exits with 1 if there was one. */
public class JdbcCheck {
    static final List<String> failures = new ArrayList<>();
    static Connection db;

    public static void main(String[] arguments) throws Exception {
        Class.forName("org.apache.arrow.driver.jdbc.ArrowFlightJdbcDriver");
        String url = "jdbc:arrow-flight-sql://" + arguments[0] + "?useEncryption=false";
        db = DriverManager.getConnection(url + "&user=me&password=secret");
        boundValues();
        metadata();

        update("CREATE DATABASE other");
        for (String login : List.of("&user=me&password=secret", "&token=secret")) {
            db = DriverManager.getConnection(url + login + "&catalog=other");
            query("other", "SELECT value FROM information_schema.df_settings WHERE name LIKE '%default_catalog'");
        }
        failures.forEach(System.out::println);
        System.exit(failures.isEmpty() ? 0 : 1);
    }

    static void boundValues() throws Exception {
        Timestamp at = Timestamp.valueOf("2024-03-01 12:34:56.789");
        long big = (1L << 53) + 1;
        update("CREATE TABLE t (n INT, tiny TINYINT, id BIGINT, price DECIMAL(10, 2), at TIMESTAMP, day DATE, clock TIME)");
        update("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?, ?)",
                2, 44, big, new BigDecimal("19.9"), at, Date.valueOf("2024-03-01"), Time.valueOf("12:34:56"));
        update("INSERT INTO t (n) VALUES (3), (5)");
        query("2 44 9007199254740993 19.90 2024-03-01T12:34:56.789 2024-03-01 12:34:56",
                "SELECT concat_ws(' ', n, tiny, id, price, at, day, clock) FROM t WHERE n = ?", 2);

        String count = "SELECT count(*) FROM t WHERE ";
        query("1", count + "at = ?", at);
        query("0", count + "n = ?", 2.5);
        query("2", count + "n >= ?", 2.5);
        query("1", count + "n BETWEEN ? AND ?", new BigDecimal("2.5"), 4L);
        query("0", count + "tiny = ?", 300);
        query("1", count + "price = ?", 19.9);
        query("1", count + "price < ?", new BigDecimal("19.901"));
        query("1", count + "id = CAST(? AS BIGINT)", big);
        query("2", "SELECT n / ? FROM t WHERE n = 5", 2);
        query("3", "SELECT n FROM t ORDER BY n LIMIT ? OFFSET ?", 1, 1);
        update("UPDATE t SET id = ? WHERE n >= ?", big + 2, 3.5);
        query("9007199254740995", "SELECT id FROM t WHERE n > 2 AND id IS NOT NULL");
        try (ResultSet rows = prepare(count + "id = ?", big).executeQuery()) {
            failures.add("a long that the driver rounds was not refused");
        } catch (SQLException | RuntimeException refusal) {
            expect(true, refusal.getMessage().contains("CAST(? AS BIGINT)"), refusal.getMessage());
        }
    }

    static void metadata() throws Exception {
        DatabaseMetaData about = db.getMetaData();
        for (Method getter : DatabaseMetaData.class.getMethods()) {
            try {
                if (getter.getParameterCount() == 0 && getter.invoke(about) instanceof ResultSet rows) {
                    rows.close();
                }
            } catch (InvocationTargetException error) {
                failures.add(getter.getName() + ": " + error.getCause());
            }
        }
        expect(true, about.supportsUnionAll() && about.supportsFullOuterJoins(), "unions and joins");
        expect(true, about.getNumericFunctions().contains("sqrt"), "numeric functions");
        expect(false, about.supportsConvert(Types.INTEGER, Types.VARCHAR), "CONVERT");
        expect(true, about.supportsResultSetType(ResultSet.TYPE_FORWARD_ONLY), "result sets");
        try (ResultSet rows = db.createStatement().executeQuery("SELECT price FROM t")) {
            expect("10 2", rows.getMetaData().getPrecision(1) + " " + rows.getMetaData().getScale(1), "decimals");
        }
    }

    static PreparedStatement prepare(String sql, Object... values) throws SQLException {
        PreparedStatement statement = db.prepareStatement(sql);
        for (int index = 0; index < values.length; index++) {
            statement.setObject(index + 1, values[index]);
        }
        return statement;
    }

    static void update(String sql, Object... values) throws SQLException {
        prepare(sql, values).executeUpdate();
    }

    /** Expects these values in the first column. */
    static void query(String expected, String sql, Object... values) {
        List<String> found = new ArrayList<>();
        try (ResultSet rows = prepare(sql, values).executeQuery()) {
            while (rows.next()) {
                found.add(rows.getString(1));
            }
        } catch (SQLException | RuntimeException error) {
            found.add(error.toString());
        }
        expect(expected, String.join(",", found), sql);
    }

    static void expect(Object expected, Object found, String what) {
        if (!expected.equals(found)) {
            failures.add(what + ": expected " + expected + ", found " + found);
        }
    }
}
